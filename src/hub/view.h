/* A repository as far as it can be seen without downloading a model: its files, and the start of any of them.
 * What is fetched is kept, and serves when the hub cannot be reached. */
#pragma once

#include "base/file.h"
#include "hub/hub.h"

typedef struct HubFile {
    const char *path;
    uint64_t bytes;
    bool stored;
} HubFile;

/* A model among those files. */
typedef struct HubOffer {
    const char *file;  /* as hub_resolve takes it */
    const char *path;  /* as the view's source takes it */
    const char *quant; /* NULL if its name does not say */
    uint64_t bytes;    /* of a sharded folder, only what is known without its index */
    bool is_folder, stored;
} HubOffer;

typedef struct HubView {
    FileSource source; /* a file costs as much as is read of its start. Paths begin with `repo` */
    const char *repo, *commit;
    bool fresh; /* the hub was asked just now */
    bool named; /* the name or the `file` asked for one model in particular */
    HubFile *files;
    HubOffer *offers; /* the first `granted` meet the name, best first */
    size_t file_count, offer_count, granted;
    Error none; /* why, if none does */
} HubView;

HubView *hub_view_open(const HubConfig *config, const char *name, const char *file, Error *error);
/* Close its files first. */
void hub_view_close(HubView *shown);
