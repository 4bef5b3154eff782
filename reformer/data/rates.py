"""Bring the sources of a load to complex samples at one rate, or say why they cannot be."""

from reformer.data.convert import common_rate
from reformer.data.options import Options
from reformer.data.source import Notes, Source, blame, printable


def to_complex(source: Source, options: Options) -> Source:
    if not source.real:
        return source
    if options.analytic:
        from reformer.data.filters import analytic

        return analytic(source)
    advice = "pass --analytic (analytic=True) for their analytic signal"
    if source.window:
        advice += ", or --layout (layout=) as iqiq if I and Q alternate, or iiqq if all I comes before all Q"
    raise ValueError(f"{printable(source.file)}: it holds real-only samples: {advice}")


def to_one_rate(sources: list[Source], options: Options, notes: Notes) -> tuple[list[Source], float | None]:
    """The sources and their rate, which is known only if that of each one is."""
    given = options.sample_rate
    silent = [source for source in sources if not (source.sample_rate or given)]
    if options.resample:
        from reformer.data.filters import resampled

        result = []
        for source in sources:
            with blame(source.file):
                if not (rate := source.sample_rate or given):
                    raise ValueError("it states no rate to resample from: pass --sample-rate (sample_rate=)")
                result.append(resampled(source, rate, options.resample))
        return result, options.resample

    rates = {source.sample_rate: source.file for source in sources if source.sample_rate}
    rates |= {given: "--sample-rate"} if given and given not in rates else {}
    if rates and not common_rate(list(rates)):
        ends = ", ".join(f"{rate:.10g} in {rates[rate]}" for rate in (min(rates), max(rates)))
        raise ValueError(printable(f"mixed sample rates ({ends}): pass --resample (resample=) with one"))
    if rates and silent:
        notes.remarks.append(
            f"The sample rate is unknown: some files state {min(rates):.10g} Hz, but {len(silent)} such as "
            f"{printable(silent[0].file)} state none; --sample-rate gives theirs"
        )
    return sources, None if silent else given or common_rate(list(rates))
