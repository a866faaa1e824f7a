"""Regridding, against CDO."""

import shutil
import subprocess
from pathlib import Path

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from conftest import seed_of
from harness import ROOT, error_of, output_of, tshell

pytestmark = pytest.mark.skipif(not shutil.which("cdo"), reason="CDO is not installed")

OPERATORS = {"bilinear": "bil", "nearest": "nn", "conservative": "con"}

# Latitudes and longitudes of a source, and of a target.
GRIDS = {
    "across the seam": (
        (np.linspace(90, -90, 19), np.arange(24) * 15.0),
        (np.arange(-83.5, 85, 13.7), np.arange(-179, 180, 22.5)),
    ),
    "finer, and past the last row": (
        (np.arange(-80.0, 81, 20), np.arange(-170.0, 180, 20)),
        (np.arange(-87.3, 90, 7.4), np.arange(1.1, 360, 9)),
    ),
    "a region over Greenwich": (
        (np.arange(30.0, 70, 2.5), np.arange(-20.0, 40, 2.5)),
        (np.arange(24.1, 75, 3.3), np.arange(-27.2, 50, 4.1)),
    ),
}


def field(random, lat, lon, gaps=0.0):
    values = random.normal(280, 10, (2, len(lat), len(lon)))
    values[random.random(values.shape) < gaps] = np.nan
    coords = {
        "time": ("time", [0.0, 1.0], {"units": "days since 2000-01-01"}),
        "lat": ("lat", lat, {"units": "degrees_north"}),
        "lon": ("lon", lon, {"units": "degrees_east"}),
    }
    return xr.Dataset({"t": (("time", "lat", "lon"), values)}, coords)


def write(ds, path):
    encoding = {name: {"_FillValue": -999.0 if name == "t" else None} for name in ds.variables}
    ds.to_netcdf(path, encoding=encoding)


def cdo(*arguments):
    subprocess.run(["cdo", "-s", *arguments], check=True, capture_output=True)


def assert_same_fields(ours, theirs):
    got, expected = xr.load_dataset(ours).t, xr.load_dataset(theirs).t
    np.testing.assert_allclose(got, expected, 1e-9)
    for name in ["lat", "lon"]:
        np.testing.assert_allclose(got[name], expected[name], atol=1e-8)


@pytest.mark.parametrize("grids", GRIDS)
def test_rectilinear_grids(grids, request):
    random, (source, target) = np.random.default_rng(seed_of(request)), GRIDS[grids]
    write(field(random, *source, gaps=0.1), "a.nc")
    write(field(random, *target), "b.nc")
    output_of(
        """for _, method in ipairs{'bilinear', 'nearest', 'conservative'} do
          ts.save(method .. '.nc', a:regrid(b, {method = method}))
        end""",
        "a.nc",
        "b.nc",
    )
    for method, short in OPERATORS.items():
        cdo(f"remap{short},b.nc", "a.nc", f"{short}.nc")
        assert_same_fields(f"{method}.nc", f"{short}.nc")


def test_bounds_are_used_and_the_global_mean_is_kept(request):
    random = np.random.default_rng(seed_of(request))
    edges = np.sort(np.r_[-90, random.uniform(-80, 80, 8), 90])
    source = field(random, 0.3 * edges[1:] + 0.7 * edges[:-1], np.arange(12) * 30.0)
    source["lat_bnds"] = ("lat", "nv"), np.stack([edges[:-1], edges[1:]], 1)
    source["lon_bnds"] = ("lon", "nv"), source.lon.values[:, None] + [-10.0, 20.0]
    source.lat.attrs["bounds"], source.lon.attrs["bounds"] = "lat_bnds", "lon_bnds"
    write(source, "a.nc")
    write(field(random, np.arange(-67.5, 90, 45), np.arange(5) * 72.0), "b.nc")
    output_of("ts.save('c.nc', a.t:regrid(b, {method = 'conservative'}))", "a.nc", "b.nc")
    cdo("remapcon,b.nc", "a.nc", "d.nc")
    assert_same_fields("c.nc", "d.nc")
    before = np.average(source.t[0].mean("lon"), weights=np.diff(np.sin(np.radians(edges))))
    areas = np.diff(np.sin(np.radians(np.arange(-90, 91, 45))))
    after = np.average(xr.load_dataset("c.nc").t[0].mean("lon"), weights=areas)
    assert after == pytest.approx(before, rel=1e-12)


def as_esmf(scrip, path):
    with netCDF4.Dataset(scrip) as old:
        new = xr.Dataset(attrs={"map_method": old.map_method})
        new["S"] = "n_s", old["remap_matrix"][:, 0]
        new["row"], new["col"] = ("n_s", old["dst_address"][:]), ("n_s", old["src_address"][:])
        for side, letter in [("src", "a"), ("dst", "b")]:
            new[f"{side}_grid_dims"] = f"{side}_rank", old[f"{side}_grid_dims"][:]
            for name, short in [("lat", "yc"), ("lon", "xc")]:
                degrees = np.degrees(old[f"{side}_grid_center_{name}"][:])
                new[f"{short}_{letter}"] = f"n_{letter}", degrees, {"units": "degrees"}
    new.to_netcdf(path)


@pytest.mark.parametrize("short", ["bil", "con"])
def test_files_of_weights(short, request):
    random = np.random.default_rng(seed_of(request))
    write(field(random, np.arange(-75.0, 80, 15), np.arange(18) * 20.0), "plain.nc")
    write(field(random, np.arange(-50.5, 60, 11), np.arange(-170.5, 170, 27)), "b.nc")
    cdo("setgridtype,curvilinear", "plain.nc", "whole.nc")
    cdo(f"gen{short},b.nc", "whole.nc", "w.nc")
    as_esmf("w.nc", "e.nc")
    cdo("setrtomiss,0,270", "whole.nc", "a.nc")
    cdo(f"remap{short},b.nc", "a.nc", "cdo.nc")
    output_of(
        """ts.save('c.nc', a.t:regrid{weights = 'w.nc'})
        ts.save('d.nc', a:regrid(b, {weights = 'e.nc'}))""",
        "a.nc",
        "b.nc",
    )
    assert_same_fields("c.nc", "cdo.nc")
    assert_same_fields("d.nc", "cdo.nc")
    flipped = "a.t:isel{[a.t.dims[1]] = ts.range(nil, nil, -1)}:regrid{weights = 'w.nc'}"
    assert "in another order" in error_of(flipped, "a.nc")
    assert "needs the option weights" in error_of("a.t:regrid(b)", "a.nc", "b.nc")


def test_forecasts_are_verified():
    """The example, with its GRIB read by ecCodes, its regridding by CDO, and the rest by xarray."""
    done = tshell(ROOT / "examples/verify.lua", "job")
    assert done.returncode == 0, done.stderr
    starts = [f"job/forecast-{day}.grib2" for day in range(1, 5)]
    forecast = xr.concat(
        [xr.load_dataset(path, engine="cfgrib", indexpath="").t for path in starts],
        "time",
        coords="different",
        compat="equals",
    )
    write(
        field(np.random.default_rng(0), forecast.latitude.values, forecast.longitude.values),
        "grid.nc",
    )
    cdo("remapcon,grid.nc", "job/analysis.nc", "regridded.nc")
    regridded = xr.load_dataset("regridded.nc").t.rename(
        time="valid", lat="latitude", lon="longitude"
    )
    truth, climate = regridded.sel(valid=forecast.valid_time), regridded.mean("valid")
    area, stations = (
        np.cos(np.deg2rad(forecast.latitude)),
        pd.read_csv("job/stations.csv").to_xarray(),
    )
    miss, places = forecast - truth, ["latitude", "longitude"]
    closed = xr.concat(
        [miss, miss.isel(longitude=[0]).assign_coords(longitude=[360.0])], "longitude"
    )
    expected = {
        "rmse": (miss**2).weighted(area).mean(["time", *places]) ** 0.5,
        "acc": xr.corr(forecast - climate, truth - climate, places, weights=area).mean("time"),
        "station_rmse": (
            closed.interp(latitude=stations.lat, longitude=stations.lon % 360) ** 2
        ).mean("time")
        ** 0.5,
    }
    for name, values in expected.items():
        np.testing.assert_allclose(
            xr.load_dataset("job/scores.nc")[name], values, 1e-5, err_msg=name
        )
    assert Path("job/errors.pdf").read_bytes().startswith(b"%PDF")


def test_a_target_of_lists_gets_its_units():
    code = """local v = ts.dataset{v = {{'lat', 'lon'}, ts.ones({2, 2})},
        coords = {lat = {0, 10}, lon = {0, 10}}}.v:regrid{lat = {2, 4}, lon = {1, 3}}
        print(v.lat.attrs.units, v.lon.attrs.standard_name)"""
    assert output_of(code).split() == ["degrees_north", "longitude"]
