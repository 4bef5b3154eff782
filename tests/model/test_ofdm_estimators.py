"""Known answers for the estimators of OFDM's timing, carrier and band, and for the smoother."""

import numpy as np
import pytest
import torch

from reformer import make_dataset
from reformer.dsp.ofdm_grid import carrier_offsets, demodulate, used_carriers
from reformer.dsp.ofdm_timing import Repeats, fft_sizes, lag_error
from reformer.dsp.phasors import power
from reformer.dsp.smoothing import smooth
from tests.model.ofdm_signals import band, ofdm

SNRS_DB = [5, 15, 40]


@pytest.mark.parametrize("snr_db", SNRS_DB)
@pytest.mark.parametrize(("size", "prefix"), [(32, 8), (96, 12), (512, 64)])
def test_fft_size_is_the_first_lag(size, prefix, snr_db):
    assert fft_sizes(ofdm(fft_size=size, prefix=prefix, snr_db=snr_db)[0])[0] == size


def test_noise_repeats_at_no_lag():
    assert not fft_sizes(torch.randn(8, 1024, dtype=torch.cfloat, generator=torch.Generator().manual_seed(0)))


@pytest.mark.parametrize("snr_db", SNRS_DB)
def test_run_has_the_timing_offset_and_coherence(snr_db):
    x, first = ofdm(offset=0.3 / 64, snr_db=snr_db)
    runs = Repeats(x, 64).runs([8, 15, 16, 17, 32])
    assert (runs.evidence.argmax(0) == 2).all()
    run = runs.rows(2)
    assert abs((run.start.numpy() - first + 40) % 80 - 40).max() <= 1
    assert run.symbols.min() >= 11
    assert (run.offset - 0.3).abs().max() < 0.05 * 10 ** (-snr_db / 20)
    assert float(run.coherence.mean()) == pytest.approx(1 / (1 + 10 ** (-snr_db / 10)), abs=0.02)


@pytest.mark.parametrize("snr_db", SNRS_DB)
@pytest.mark.parametrize("error", [-0.3, 0, 0.2])
def test_an_fft_size_that_is_not_whole(error, snr_db):
    x = torch.from_numpy(make_dataset(["ofdm-64"], 12, seed=0, sps=(128 + error) / 64, snr_db=snr_db).iq)
    assert float(lag_error(x, 128, Repeats(x, 128).runs([16, 32]).best()).mean()) == pytest.approx(
        error, abs=0.06
    )


def test_run_leaves_out_gaps_training_and_the_header():
    x, first = ofdm()
    for row, start in zip(x, first + 160, strict=True):
        row[start + 160 : start + 320] = row[:16].repeat(10)
        row[: start + 160] *= 0.01
    assert (Repeats(x, 64).run(16).start.numpy() == first + 160 + 400).all()


@pytest.mark.parametrize("snr_db", SNRS_DB)
def test_carrier_is_found_to_the_whole_spacing(snr_db):
    spacings = np.linspace(-7.3, 9.6, 8)
    x, template = ofdm(offset=spacings / 64, snr_db=snr_db)[0], torch.zeros(64)
    template[band(24)] = 1
    assert abs(carrier_offsets(x, Repeats(x, 64).run(16), template, 0).numpy() - spacings).max() < 0.03


@pytest.mark.parametrize("snr_db", SNRS_DB)
@pytest.mark.parametrize("carriers", [band(24), np.arange(-32, 32), np.r_[-28:-12, 10:26], np.arange(20, 44)])
def test_used_carriers(carriers, snr_db):
    x = ofdm(carriers=carriers, snr_db=snr_db)[0]
    run = Repeats(x, 64).run(16)
    grid = demodulate(x, 64, run, torch.zeros(8))
    found = used_carriers(grid.mean_power().mean(0), int(grid.on.sum()), 10 ** (-snr_db / 10))
    assert found.tolist() == carriers.tolist()


@pytest.mark.parametrize("snr_db", SNRS_DB)
def test_smoothing_keeps_the_terms_that_are_there(snr_db):
    places, variance = torch.arange(200), 10 ** (-snr_db / 10)
    true = 1 + 2j * (places / 100 - 1) ** 2
    noise = torch.randn(20, 200, dtype=torch.cfloat, generator=torch.Generator().manual_seed(0))
    fit, terms = smooth(true + variance**0.5 * noise, torch.full((20, 200), 1 / variance), places, 16)
    assert terms.median() == 3
    assert power(fit - true).mean() < 5 / 200 * variance
