# The module reformer_kernels._cuda. The parent enables CUDA and finds pybind11.

# Machine code for sm_75, 80, 90 and the newest generation that nvcc knows (sm_X0 runs on every sm_Xy). All of
# it is assembled from one PTX, which is embedded too, so that the driver can build for any other GPU.
execute_process(COMMAND "${CMAKE_CUDA_COMPILER}" --list-gpu-code
                OUTPUT_VARIABLE known COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "sm_[0-9]+" known "${known}")
list(FILTER known INCLUDE REGEX "^sm_(75|[0-9]+0)$")
list(SORT known COMPARE NATURAL)
list(GET known -1 newest)
list(FILTER known INCLUDE REGEX "^(sm_75|sm_80|sm_90|${newest})$")
list(JOIN known "," machine_code)

set(kernels attention.cu decode.cu generate.cu)
pybind11_add_module(_cuda NO_EXTRAS binding.cpp ${kernels})
set_target_properties(_cuda PROPERTIES
  CXX_STANDARD 17 CUDA_STANDARD 17 CUDA_ARCHITECTURES OFF CUDA_RUNTIME_LIBRARY Static)
# Without denormals, an exponential is one instruction.
set_source_files_properties(${kernels} PROPERTIES
  COMPILE_OPTIONS "--ftz=true;--threads=0;--gpu-architecture=compute_75;--gpu-code=${machine_code},compute_75")
