// The tables of the tiff and geotiff modules. They are apart, since PROJ takes long to load.
#ifndef TS_TIFF_H
#define TS_TIFF_H

#include "io/store/blob.h"

typedef struct {
    // A decoder as io/array/chunks.h takes it. The settings are a TIFF file of one strip, whose
    // tags tell how a tile or a strip is coded; the detail is how many rows this one has.
    ts_status (*decode)(ts_bytes settings, int64_t rows, ts_bytes *bytes, size_t size);
} ts_tiff;

// A coordinate reference system. The text goes to free().
typedef struct {
    char *wkt;
    int code; // EPSG's, or 0
    bool is_geographic;
} ts_crs;

typedef struct {
    // From a code such as "EPSG:4326", from WKT or from a PROJ string. The WKT is ESRI's dialect
    // if that is asked for, and otherwise GDAL's.
    ts_status (*from_text)(const char *text, bool as_esri, ts_crs *crs);
    // From the three tags of GeoTIFF's keys, as numbers of this machine.
    ts_status (*from_keys)(ts_bytes directory, ts_bytes doubles, const char *text, ts_crs *crs);
} ts_geotiff;

#endif
