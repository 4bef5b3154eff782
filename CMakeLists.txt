# Builds reformer_kernels._cpu, and reformer_kernels._cuda where nvcc is found. setup.py drives it.
cmake_minimum_required(VERSION 3.24)
project(reformer LANGUAGES CXX)

option(REFORMER_CUDA "Build the CUDA kernels if nvcc is found" ON)

option(REFORMER_SANITIZE "For tests: add sanitizers, and run the 16-lane build on AVX2" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)  # it would mix the instruction sets

find_package(Python 3.12 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(Threads REQUIRED)

set(avx512_flags -mavx512f -mavx512bw -mavx512dq -mavx512vl -mprefer-vector-width=512)
if(REFORMER_SANITIZE)
  set(avx512_flags -mavx2 -Wno-psabi)
  add_compile_definitions(REFORMER_AVX512_ON_AVX2)
  add_compile_options(-O1 -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

pybind11_add_module(_cpu csrc/binding.cpp)
target_link_libraries(_cpu PRIVATE Threads::Threads)

# -fopenmp-simd honours the pragmas on loops, and links no OpenMP runtime.
function(add_instruction_set name lanes)
  add_library(${name} OBJECT csrc/cpu/kernels.cpp)
  target_compile_definitions(${name} PRIVATE REFORMER_ISA=${name} REFORMER_LANES=${lanes})
  target_compile_options(${name} PRIVATE -fno-math-errno -fno-trapping-math -fopenmp-simd -ffp-contract=fast ${ARGN})
  target_link_libraries(_cpu PRIVATE ${name})
endfunction()

add_instruction_set(portable 4)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_compile_definitions(_cpu PRIVATE REFORMER_X86)
  add_instruction_set(avx2 8 -mavx2 -mfma -mtune=haswell)
  add_instruction_set(avx512 16 ${avx512_flags} -mfma -mtune=haswell)
endif()

if(REFORMER_CUDA)
  include(CheckLanguage)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    enable_language(CUDA)
    add_subdirectory(csrc/cuda)
  endif()
endif()
