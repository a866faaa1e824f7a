"""netCDF files with exactly the given stored numbers, and what netCDF4-python reads from them."""

import warnings

import netCDF4
import numpy as np


def write(path: str, format: str = "NETCDF4", **variables: tuple) -> str:
    """Each variable is (dims, stored numbers, attributes). The dimension `t` is unlimited."""
    with netCDF4.Dataset(path, "w", format=format) as file:
        for name, (dims, x, attrs) in variables.items():
            x, attrs = np.asarray(x), dict(attrs)
            for dim, length in zip(dims.split(), x.shape, strict=True):
                if dim not in file.dimensions:
                    file.createDimension(dim, None if dim == "t" else length)
            fill = attrs.pop("_FillValue", None)
            v = file.createVariable(name, x.dtype, dims.split(), fill_value=fill)
            v.set_auto_maskandscale(False)
            v[...] = x
            v.setncatts(attrs)
    return path


def masked(path: str, name: str = "v") -> np.ndarray:
    """As float64, with NaN where netCDF4-python masks."""
    with warnings.catch_warnings(action="ignore"), netCDF4.Dataset(path) as file:
        return np.ma.filled(file[name][...].astype("f8"), np.nan)


def stored(path: str, name: str = "v") -> list:
    with netCDF4.Dataset(path) as file:
        file.set_auto_maskandscale(False)
        return file[name][...].tolist()


def attributes(path: str) -> dict:
    """Of each variable and of the file, as lists with their dtypes."""

    def of(holder) -> dict:
        values = {name: np.asarray(value) for name, value in holder.__dict__.items()}
        return {name: (x.tolist(), x.dtype.kind) for name, x in values.items()}

    with netCDF4.Dataset(path) as file:
        return {"/": of(file)} | {name: of(v) for name, v in file.variables.items()}


def dates(path: str, name: str = "t", like: str | None = None) -> list[str]:
    """By cftime, in the units of the variable `like`, or else in its own."""
    with warnings.catch_warnings(action="ignore"), netCDF4.Dataset(path) as file:
        owner = file[like or name]
        times = netCDF4.num2date(file[name][:], owner.units, getattr(owner, "calendar", "standard"))
        return [time.isoformat() for time in times.flat]
