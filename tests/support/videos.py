"""Small video files."""

import io

import av
import numpy as np
from PIL import Image


def write_video(path, pictures, fps=1, rotation=0, created_at=None, codec="mpeg4", timecode=None, **options):
    """`pictures` are Pillow images or image files' bytes. `options` are the container's."""
    pictures = [Image.open(io.BytesIO(each)) if isinstance(each, bytes) else each for each in pictures]
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", container_options=options) as container:
        if timecode:
            container.metadata["timecode"] = timecode
        if created_at:
            container.metadata["creation_time"] = created_at
        stream = container.add_stream(codec, fps, options={"qmax": "3"} if codec == "mpeg4" else {})
        stream.codec_context.width, stream.codec_context.height = pictures[0].size
        if rotation:
            stream.set_display_rotation(rotation)
        for picture in pictures:
            container.mux(stream.encode(av.VideoFrame.from_image(picture)))
        container.mux(stream.encode())
    return path


def brightening(count):
    """Each frame's grey is four times its number."""
    return [Image.new("RGB", (64, 48), (4 * number,) * 3) for number in range(count)]


def numbered(number):
    """Blots that drift, so that a lost frame leaves a smear, over a band whose grey tells the frame's number."""
    blots = Image.fromarray(np.random.default_rng(0).integers(0, 256, (12, 16), np.uint8)).resize((128, 96))
    pixels = np.roll(np.asarray(blots.convert("RGB")), 2 * number, 1)
    pixels[80:, :64], pixels[80:, 64:] = 20 + 20 * (number // 10), 20 + 20 * (number % 10)
    return pixels


def number_of(image_file):
    """Of a picture from `numbered`, which must be undamaged."""
    pixels = np.asarray(Image.open(io.BytesIO(image_file)).convert("RGB"), float)
    number = 10 * round(pixels[88, 32, 1] / 20 - 1) + round(pixels[88, 96, 1] / 20 - 1)
    assert np.abs(pixels - numbered(number)).mean() < 5
    return number


def recording(form, count=60, fps=10, codec="libx264", coding="", change=None, sound=False, **muxing):
    """A file's bytes, with a key frame in every 20. `change` gets each packet's number, and its content and stamp."""
    tuning = f"keyint=20:scenecut=0:bframes=0:open-gop=0:{coding}"
    options = {
        "libx264": {"crf": "12", "x264-params": tuning},
        "libx265": {"crf": "12", "x265-params": f"{tuning}:log-level=none:pools=none"},
    }.get(codec, {"qmax": "2"})
    with av.open(file := io.BytesIO(), "w", form, container_options=muxing) as container:
        stream = container.add_stream(codec, fps, options, width=128, height=96)
        stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        track = container.add_stream("pcm_s16le", 8000, layout="mono") if sound else None
        frames = [av.VideoFrame.from_ndarray(numbered(number)) for number in range(count)]
        for number, packet in enumerate([each for frame in [*frames, None] for each in stream.encode(frame)]):
            content, pts = (change or (lambda _, *same: same))(number, bytes(packet), packet.pts)
            changed = av.Packet(content or b"")
            changed.stream, changed.time_base, changed.is_keyframe = stream, packet.time_base, packet.is_keyframe
            changed.pts, changed.dts = pts, min(pts, packet.dts)
            container.mux([changed] if content else [])
            if track:
                silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 // fps), np.int16), layout="mono")
                silence.rate, silence.pts = 8000, number * 8000 // fps
                container.mux(track.encode(silence))
    return file.getvalue()
