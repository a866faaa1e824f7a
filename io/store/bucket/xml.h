// The little XML that object stores answer with: elements that hold either text or other elements.
#ifndef TS_BUCKET_XML_H
#define TS_BUCKET_XML_H

#include "io/store/blob.h"

// Finds the next element of that name in `rest`, gives what is inside, and moves `rest` past it.
bool ts_xml_next(ts_bytes *rest, const char *name, ts_bytes *inside);

// The text of the first such element, with its entities decoded; or "". False if it does not fit.
bool ts_xml_text(ts_bytes within, const char *name, char *text, size_t room);

#endif
