// The geotiff module: coordinate reference systems, through PROJ and libgeotiff.
#include <geo_normalize.h>
#include <geo_simpletags.h>
#include <geo_tiffp.h>
#include <proj.h>
#include <string.h>
#include <unistd.h>

#include "base/bundled.h"
#include "base/heap.h"
#include "base/module.h"
#include "io/formats/tiff/tiff.h"

enum { DIRECTORY_TAG = 34735, DOUBLES_TAG = 34736, TEXT_TAG = 34737 };

// PROJ's confidence, of 100, for a system that is the same but for its name.
enum { EQUIVALENT = 70 };

static PJ_CONTEXT *quiet_context(void) {
    PJ_CONTEXT *context = proj_context_create();
    proj_log_level(context, PJ_LOG_NONE);
    // The wheel brings the database that its own PROJ can read. Any that the environment names, as
    // conda's does, is another version's.
    char path[PATH_MAX];
    if (ts_bundled_path(path, "share/proj") && access(path, R_OK) == 0)
        proj_context_set_search_paths(context, 1, (const char *[]){path});
    return context;
}

static int code_of(PJ_CONTEXT *context, const PJ *system) {
    int *confidence = NULL, code = 0;
    PJ_OBJ_LIST *found = proj_identify(context, system, "EPSG", NULL, &confidence);
    if (found && proj_list_get_count(found) > 0 && confidence[0] >= EQUIVALENT) {
        PJ *best = proj_list_get(context, found, 0);
        const char *digits = best ? proj_get_id_code(best, 0) : NULL;
        code = digits ? (int)strtol(digits, NULL, 10) : 0;
        proj_destroy(best);
    }
    proj_int_list_destroy(confidence);
    proj_list_destroy(found);
    return code;
}

static ts_status from_text(const char *text, bool as_esri, ts_crs *crs) {
    static const char *const one_line[] = {"MULTILINE=NO", NULL};
    PJ_CONTEXT *context = quiet_context();
    PJ *system = proj_create(context, text);
    const char *wkt = NULL;
    if (system && proj_is_crs(system)) {
        wkt = proj_as_wkt(context, system, as_esri ? PJ_WKT1_ESRI : PJ_WKT1_GDAL, one_line);
        if (!wkt)
            wkt = proj_as_wkt(context, system, PJ_WKT2_2019, one_line);
    }
    *crs = (ts_crs){0};
    if (wkt) {
        PJ_TYPE type = proj_get_type(system);
        crs->wkt = ts_heap_format("%s", wkt);
        crs->is_geographic = type == PJ_TYPE_GEOGRAPHIC_2D_CRS || type == PJ_TYPE_GEOGRAPHIC_3D_CRS;
        if (crs->is_geographic || type == PJ_TYPE_PROJECTED_CRS)
            crs->code = code_of(context, system);
    } else {
        ts_error_set("PROJ does not know its coordinate reference system");
    }
    proj_destroy(system);
    proj_context_destroy(context);
    return crs->wkt ? TS_OK : TS_FAILED;
}

static void say_nothing(GTIF *keys, int level, const char *format, ...) {
    (void)keys, (void)level, (void)format;
}

static ts_status from_keys(ts_bytes directory, ts_bytes doubles, const char *text, ts_crs *crs) {
    ST_TIFF *tags = ST_Create();
    ST_SetKey(tags, DIRECTORY_TAG, (int)(directory.size / 2), STT_SHORT, directory.data);
    if (doubles.size > 0)
        ST_SetKey(tags, DOUBLES_TAG, (int)(doubles.size / 8), STT_DOUBLE, doubles.data);
    if (*text)
        ST_SetKey(tags, TEXT_TAG, 0, STT_ASCII, (char *)text);
    TIFFMethod methods;
    GTIFSetSimpleTagsMethods(&methods);
    GTIF *keys = GTIFNewWithMethodsEx(tags, &methods, say_nothing, NULL);
    PJ_CONTEXT *context = quiet_context();
    GTIFDefn definition;
    char *words = NULL;
    if (keys) {
        GTIFAttachPROJContext(keys, context);
        words = GTIFGetDefn(keys, &definition) ? GTIFGetProj4Defn(&definition) : NULL;
        GTIFFree(keys);
    }
    char *whole = ts_heap_format("%s +type=crs", words ? words : "");
    ts_status status = whole ? from_text(whole, false, crs) : TS_FAILED;
    free(whole);
    GTIFFreeMemory(words);
    proj_context_destroy(context);
    ST_Destroy(tags);
    return status;
}

TS_MODULE_EXPORT(ts_geotiff) = {from_text, from_keys};
