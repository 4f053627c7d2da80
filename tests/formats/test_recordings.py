"""Samples from WAV files, tables and video."""

import shutil
import struct
import subprocess

import numpy as np
import pytest

from edgeq.errors import InputError
from edgeq.formats.port import Port
from edgeq.formats.samples import Hints, open_samples


def port(*shape):
    return [Port("x", shape, np.dtype(np.float32))]


def tone(rate, seconds=0.25):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(int(rate * seconds)) / rate)


def write_wave(path, rate=16_000, width=2, channels=1, code=1):
    values = np.repeat(tone(rate), channels)
    if code == 3:
        sound = values.astype(f"<f{width}").tobytes()
    elif width == 1:
        sound = np.rint(values * 128 + 128).astype(np.uint8).tobytes()
    else:
        sound = (values * 2**31).astype("<i4").view(np.uint8).reshape(-1, 4)[:, -width:].tobytes()
    form = struct.pack("<HHIIHH", code, channels, rate, rate * channels * width, channels * width, 8 * width)
    chunks = ((b"fmt ", form), (b"LIST", b"INFO"), (b"data", sound))
    body = b"WAVE" + b"".join(name + struct.pack("<I", len(chunk)) + chunk for name, chunk in chunks)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(b"RIFF" + struct.pack("<I", len(body)) + body)
    return path


@pytest.mark.parametrize(
    "form", [(16_000, 2, 1, 1), (8_000, 1, 1, 1), (44_100, 2, 2, 1), (48_000, 3, 6, 1), (22_050, 4, 2, 3)]
)
def test_any_rate_width_and_channel_count_gives_the_same_sound(tmp_path, form):
    samples = open_samples(write_wave(tmp_path / "a.wav", *form), port(1, 1000))
    heard = np.concatenate([inputs[0][0] for inputs in samples])
    assert len(samples) == 4
    np.testing.assert_allclose(heard[100:-100], tone(16_000)[100:-100], atol=0.01)


def test_folders_of_sounds_label_each_clip_at_the_stated_rate(tmp_path):
    for name in ("no/a.wav", "yes/b.WAV"):
        write_wave(tmp_path / name)
    samples = open_samples(tmp_path, port(1000), Hints(class_names=("yes", "no"), sample_rate=8000))
    assert samples.labels.tolist() == [1, 1, 0, 0]


def test_sound_that_cannot_be_used_is_refused(tmp_path):
    with pytest.raises(InputError, match="1×49×10, which is no waveform"):
        open_samples(write_wave(tmp_path / "a.wav"), port(1, 49, 10))
    with pytest.raises(InputError, match=r"a\.wav: is compressed or damaged"):
        open_samples(write_wave(tmp_path / "a.wav", code=85), port(1000))


def table(folder, text, *shape, encoding="utf-8"):
    (folder / "t.csv").write_bytes(text.encode(encoding))
    return open_samples(folder / "t.csv", port(*shape), Hints(classes=2))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "a,b,c,label\n1.5,2,-3,1\n4,5,6.25,0\n",
        "Pump 7\r\n\r\nTime;A;B;C;Label\r\n10:00;1,5;2;-3;1\r\n;;;;\r\n10:01;4;5;6,25;0\r\n",
        "id,a,b,c,label,remark\n,m,s,kg,,\n1,1.5,2,-3,worn,new pump\n2,4,5,6.25,good,\nTotal,5.5,7,3.25,,",
        ",0,1,2,y\n0,1.5,2,-3,1.0\n1,4,5,6.25,0.0\n",
        'class\ta\tb\tc\nworn\t"1.5"\t2\t-3\ngood\t4\t5\t6.25',
    ],
)
def test_tables_as_people_save_them_read_the_same(tmp_path, text, encoding):
    samples = table(tmp_path, text, 1, 3, encoding=encoding)
    assert [inputs[0].tolist() for inputs in samples] == [[[1.5, 2, -3]], [[4, 5, 6.25]]]
    assert samples.labels.tolist() == [1, 0]


def test_a_label_is_one_class_however_it_is_spelled(tmp_path):
    rows = "".join(f"{n},2,3,{label}\n" for n, label in enumerate(["good", "Worn.", "worn", "GOOD", "worn"]))
    assert table(tmp_path, "a,b,c,label\n" + rows, 1, 3).labels.tolist() == [0, 1, 1, 0, 1]


def test_a_time_series_is_cut_into_windows_and_its_y_is_no_label(tmp_path):
    samples = table(tmp_path, "x,y,z\n" + "".join(f"{n},0,1\n" for n in range(9)), 1, 4, 3)
    assert samples.labels is None
    assert [inputs[0][0, :, 0].tolist() for inputs in samples] == [[0, 1, 2, 3], [4, 5, 6, 7]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2,3\n\n4,n/a,6", r"t\.csv, line 3: 'n/a' is no plain number"),
        ("time,a,b,c,label\n10:00,NaN,2,3,good\n10:01,4,5,6,worn", "line 2: 'NaN' is no plain number"),
        ('1,2,3\n4,"1,234",6', "line 2: '1,234' is no plain number"),
        ("1,2\n3,4", "has 2 column.s. of values, but input 'x' takes 3"),
    ],
)
def test_a_bad_table_is_refused_with_its_line(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        table(tmp_path, text, 1, 3)


def test_a_video_gives_frames_from_its_start_to_its_end(tmp_path, monkeypatch):
    if not shutil.which("ffmpeg"):
        pytest.skip("needs ffmpeg")
    video, picture = tmp_path / "fade in.mp4", port(1, 8, 8, 3)
    words = ["ffmpeg", "-v", "error", "-f", "lavfi", "-i", "color=red:s=32x32:d=2,fade=in:0:50", video]
    subprocess.run(words, check=True, stdin=subprocess.DEVNULL)
    samples = open_samples(video, picture, Hints(([0.0], [255.0])))
    reds = [inputs[0][..., 0].mean() for inputs in samples]
    assert len(reds) == 20 and reds == sorted(reds) and reds[0] < 0.1 and reds[-1] > 0.9
    video.write_text("no video")
    with pytest.raises(InputError, match="is damaged or is no video"):
        open_samples(video, picture)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="needs ffmpeg"):
        open_samples(video, picture)
