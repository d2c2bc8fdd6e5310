"""Small video files."""

import io

import av
from PIL import Image


def write_video(path, pictures, fps=1, rotation=0, created_at=None, codec="mpeg4", **options):
    """`pictures` are Pillow images or image files' bytes. `options` are the container's."""
    pictures = [Image.open(io.BytesIO(each)) if isinstance(each, bytes) else each for each in pictures]
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", container_options=options) as container:
        if created_at:
            container.metadata["creation_time"] = created_at
        stream = container.add_stream(codec, fps, options={"qmax": "3"} if codec == "mpeg4" else {})
        stream.width, stream.height = pictures[0].size
        if rotation:
            stream.set_display_rotation(rotation)
        for picture in pictures:
            container.mux(stream.encode(av.VideoFrame.from_image(picture)))
        container.mux(stream.encode())
    return path


def brightening(count):
    """Each frame's grey is four times its number."""
    return [Image.new("RGB", (64, 48), (4 * number,) * 3) for number in range(count)]
