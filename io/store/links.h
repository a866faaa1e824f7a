// Many objects of a store that change at one moment, also for programs that know of no journal.
//
// A rename changes one name, but an append to Zarr changes the shape of each array. A program that
// found half of those changed would add its own rows in different places. So for the time of the
// commit, each object is a symbolic link that leads through one other link, `shown`, in the draft:
//
//   t/zarr.json -> ../.tshell-.part/shown/3
//   shown -> old      old/3 is a hard link to the old object, or is missing as that was
//   shown -> new      new/3 is the new object
//
// Putting a link in an object's place changes nothing that a reader sees. Nor does replacing it by
// the file that it shows. Between those two steps, one rename of `shown` commits them all.
//
// After a kill, the links that are left are replaced by what they show. Since that changes no
// contents, it cannot undo what another program has written meanwhile.
//
// The empty file `by-links` in the draft tells of such a commit also in a copy that has no links.
#ifndef TS_LINKS_H
#define TS_LINKS_H

#include "io/store/access.h"
#include "io/store/place.h"

// The steps of a commit, in their order. The new object with that number waits in the draft. The
// first two touch no object, and clear `is_possible` if the file system has no such links.
ts_status ts_links_begin(const ts_place *place, const ts_access *access, bool *is_possible);
ts_status ts_links_prepare(const ts_place *place, int number, const char *key, bool *is_possible);
ts_status ts_links_show_old(const ts_place *place, const ts_access *access);
ts_status ts_links_put(const ts_place *place, int number, const char *key);
ts_status ts_links_show_new(const ts_place *place);

// Replaces the link by what it shows, if it was put there. The draft keeps a name for that file,
// since a reader may be on its way through the link.
ts_status ts_links_replace(const ts_place *place, int number, const char *key);

// Removes that name. To readers this is a change of the object, so it comes before the journal
// goes.
void ts_links_forget(const ts_place *place, int number);

// Whether objects may be links into the draft, which must then stay.
bool ts_links_are_in_use(const ts_place *place);

// For a place whose links are not in use: whether they were, before a copy followed or dropped
// them.
bool ts_links_were_lost(const ts_place *place);

// Such a copy is whole if it followed them. Otherwise this fails, since the draft has its objects.
ts_status ts_links_require_followed(const ts_place *place);

// Replaces all the links that a writer has left. It searches the store, and so needs no journal.
ts_status ts_links_recover(const ts_place *place);

#endif
