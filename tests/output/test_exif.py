"""A photo's EXIF, GPS and XMP, as Pillow and ExifTool read them from the output."""

import json
import shutil
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
import rasterio
from PIL import Image, ImageOps
from PIL.ExifTags import GPS, IFD, Base
from PIL.TiffImagePlugin import IFDRational
from support import assert_cog, load_pixels, read_raster

from geosr import upscale_file

LATITUDE = (IFDRational(468428643, 10**7), IFDRational(0), IFDRational(0))  # more digits than GDAL reports
XMP = """<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description xmlns:drone-dji="http://www.dji.com/drone-dji/1.0/" xmlns:exif="http://ns.adobe.com/exif/1.0/"
 xmlns:Camera="http://pix4d.com/camera/1.0" drone-dji:RelativeAltitude="+39.90" exif:FocalPlaneXResolution="2501/2"
 drone-dji:CalibratedFocalLength="55.5" drone-dji:CalibratedOpticalCenterX="32.0"
 drone-dji:DewarpData="2018-09-07;55.5,55.25,1.5,-2.0,-0.26,1e-05"><Camera:VignettingCenter><rdf:Seq>
<rdf:li>30.5</rdf:li><rdf:li>20</rdf:li></rdf:Seq></Camera:VignettingCenter></rdf:Description></rdf:RDF></x:xmpmeta>"""


def write_photo(path="in.jpg", endian=">"):
    exif = Image.Exif()
    exif.endian = endian
    exif.update({Base.Make: "DJI\0\0\0", Base.Model: "FC300S", Base.Orientation: 6})
    exif[IFD.GPSInfo] = {
        GPS.GPSLatitudeRef: "N",
        GPS.GPSLatitude: LATITUDE,
        GPS.GPSAltitude: IFDRational(1198409, 1000),
    }
    exif[IFD.Exif] = {
        Base.FocalLength: IFDRational(361, 100),
        Base.FocalLengthIn35mmFilm: 20,
        Base.ExifImageWidth: 64,
        Base.ExifImageHeight: 48,
        Base.FocalPlaneXResolution: IFDRational(2501, 2),
        Base.FocalPlaneYResolution: IFDRational(1250),
        Base.MakerNote: b"offsets into the old file",
    }
    pixels = (load_pixels(48, 64, 3) // 8).clip(0, 255).astype("uint8").transpose(1, 2, 0)
    Image.fromarray(pixels).save(path, exif=exif.tobytes(), xmp=XMP.encode())
    return path


def assert_camera_tags(path, scale, size):
    """Assert the tags of an upscaled `write_photo` image of `size` (width, height), and return its EXIF IFD."""
    with Image.open(path) as image:
        exif = image.getexif()
        gps_ifd, exif_ifd = exif.get_ifd(IFD.GPSInfo), exif.get_ifd(IFD.Exif)
        assert (exif[Base.Make], exif[Base.Model], exif[Base.Orientation]) == ("DJI", "FC300S", 6)
    assert (gps_ifd[GPS.GPSLatitude], gps_ifd[GPS.GPSAltitude], exif_ifd[Base.FocalLength]) == (
        LATITUDE,
        1198.409,
        3.61,
    )
    assert (exif_ifd[Base.ExifImageWidth], exif_ifd[Base.ExifImageHeight]) == size
    assert (exif_ifd[Base.FocalPlaneXResolution], exif_ifd[Base.FocalPlaneYResolution]) == (
        1250.5 * scale,
        1250 * scale,
    )
    assert Base.MakerNote not in exif_ifd
    return exif_ifd


@pytest.mark.parametrize(
    ("name", "endian"), [("a.jpg", ">"), ("a.jpg", "<"), ("a.png", ">"), ("a.webp", "<"), ("a.tif", "<")]
)
def test_photo_keeps_its_camera_tags_and_orientation(name, endian):
    output = upscale_file(write_photo(name, endian), "out.tif", "2.5", model="bicubic")
    assert assert_camera_tags(output, 2.5, (160, 120))[Base.FocalLengthIn35mmFilm] == 20
    with Image.open(output) as image:
        assert np.array_equal(ImageOps.exif_transpose(image), np.rot90(read_raster(output).transpose(1, 2, 0), -1))


@pytest.mark.parametrize(
    "options", [{"BIGTIFF": "YES"}, {"COMPRESS": "LZW"}, {"BLOCKSIZE": "128", "BIGTIFF": "YES"}], ids=str
)
def test_creation_options_keep_camera_tags(options):
    output = upscale_file(write_photo(), "out.tif", 2, model="bicubic", creation_options=options)
    assert_camera_tags(output, 2, (128, 96))
    assert_cog(output)
    assert np.array_equal(read_raster(output), read_raster(upscale_file("in.jpg", None, 2, model="bicubic")))


def test_remote_or_zipped_photo_keeps_its_camera_tags(http_server):
    http_server.publish_file(write_photo(), "a.jpg")
    http_server.token = "sig=secret"
    with zipfile.ZipFile("photos.zip", "w") as archive:
        archive.write("in.jpg")
    for source in (f"{http_server.url}/a.jpg?sig=secret", "/vsizip/photos.zip/in.jpg"):
        assert_camera_tags(upscale_file(source, "out.tif", 2, model="bicubic", overwrite=True), 2, (128, 96))


def test_calibration_is_adjusted_for_a_region():
    with open("in.jpg.aux.xml", "w") as file:
        file.write("<PAMDataset><SRS>EPSG:32632</SRS><GeoTransform>0,1,0,48,0,-1</GeoTransform></PAMDataset>")
    output = upscale_file(write_photo(), "out.tif", 2, model="bicubic", bounds=(8, 20, 40, 44))
    assert assert_camera_tags(output, 2, (64, 48))[Base.FocalLengthIn35mmFilm] == 40
    with rasterio.open(output) as file:
        xmp = file.tags(ns="xml:XMP")["xml:XMP"]
        assert file.tags()["EXIF_FocalPlaneXResolution"] == "(2501)"
    for text in ('Altitude="+39.90"', 'Length="111"', 'CenterX="48"', '"5002/2"', ">45<", ">32<"):
        assert text in xmp
    assert "2018-09-07;111,110.5,19,12,-0.26,1e-05" in xmp


def test_invalid_exif_pointer_does_not_affect_other_fields():
    with open(write_photo(), "r+b") as file:
        file.seek(file.read().index(b"\x87\x69\x00\x04") + 8)  # the offset of the EXIF IFD
        file.write(b"\x7f\xff\xff\xff")
    with Image.open(upscale_file("in.jpg", "out.tif", 2, model="bicubic")) as image:
        assert image.getexif().get_ifd(IFD.GPSInfo)[GPS.GPSLatitude] == LATITUDE


def test_png_exif_after_the_image_data_is_copied():
    content = Path(write_photo("in.png")).read_bytes()
    start, end_chunk_offset = content.index(b"eXIf") - 4, len(content) - 12
    stop = start + int.from_bytes(content[start : start + 4]) + 12
    reordered = content[:start] + content[stop:end_chunk_offset] + content[start:stop] + content[end_chunk_offset:]
    Path("in.png").write_bytes(reordered)
    assert_camera_tags(upscale_file("in.png", "out.tif", 2, model="bicubic"), 2, (128, 96))


@pytest.mark.skipif(not shutil.which("exiftool"), reason="needs ExifTool")
def test_exiftool_reads_camera_tags():
    outputs = [
        upscale_file(write_photo(), f"{index}.tif", 2, model="bicubic", creation_options=options)
        for index, options in enumerate([{}, {"COMPRESS": "JPEG"}])
    ]
    reported_tags = json.loads(
        subprocess.run(["exiftool", "-json", "-n", *outputs], capture_output=True, check=True).stdout
    )
    expected = {
        "GPSLatitude": 46.8428643,
        "Orientation": 6,
        "FocalPlaneYResolution": 2500,
        "CalibratedFocalLength": 111,
    }
    assert [{key: tags.get(key) for key in expected} for tags in reported_tags] == [expected] * 2
