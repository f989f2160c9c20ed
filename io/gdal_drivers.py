"""The one GDAL driver that may open each extension."""

GDAL_BYTES = 24 << 20  # its drivers, its database of coordinate systems, and the codecs
DRIVERS = {
    **dict.fromkeys((".tif", ".tiff", ".cog", ".btf"), "GTiff"),
    **dict.fromkeys((".jp2", ".j2k"), "JP2OpenJPEG"),
    **dict.fromkeys((".jpg", ".jpeg"), "JPEG"),
    ".png": "PNG",
}
