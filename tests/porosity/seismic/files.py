"""SEG-Y files written with segyio alone, so that the reader is not tested against its own writer."""

import numpy as np
import segyio

FIELD = segyio.TraceField


def write_segy(path, traces, headers=None, *, interval=4.0, start=0, endian="big", code=5):
    spec = segyio.spec()
    spec.format, spec.endian, spec.tracecount = code, endian, len(traces)
    spec.samples = start + interval * np.arange(traces.shape[1])
    path.parent.mkdir(parents=True, exist_ok=True)
    with segyio.create(path, spec) as file:
        for number, trace in enumerate(traces):
            file.header[number] = {FIELD.DelayRecordingTime: start, **(headers[number] if headers else {})}
            file.trace[number] = trace.astype(file.dtype)
    return path


def along_x(count, x=1000, y=5000):
    return [{FIELD.CDP_X: x + 25 * trace, FIELD.CDP_Y: y} for trace in range(count)]


def cube(pairs, *, numbered=True):
    return [
        {FIELD.CDP_X: 25 * xl, FIELD.CDP_Y: 25 * il}
        | ({FIELD.INLINE_3D: il, FIELD.CROSSLINE_3D: xl} if numbered else {})
        for il, xl in pairs
    ]
