"""How the names of media files end, as regexes."""

IMAGE_ENDING = r"\.(jpe?g|png|webp|gif|bmp|tiff?|avif)"
AUDIO_OR_VIDEO_ENDING = r"\.(wav|mp3|flac|ogg|m4a|mp4|mov|webm|avi|mkv)"
