/* The part of the hub that needs the network: pull.c and listing.c, or pull_absent.c in a build without it.
 */
#pragma once

#include "hub/catalog.h"

/* Completes the model that `wish` picks in the newest revision, and makes that revision main. */
bool pull_model(Repo *repo, Wish wish, Path *path, Error *error);
/* Downloads one file of the newest revision. */
bool pull_file(Repo *repo, const char *file, Path *path, Error *error);

/* These two connect when `*http` is NULL. The caller disconnects, even after a failure. */
typedef struct Http Http;
/* The newest revision's files. */
bool pull_listing(Http **http, Repo *repo, Revision *revision, Error *error);
/* Extends `bytes`, which are the start of `file`, to `size` bytes. */
bool pull_start(Http **http, const Repo *repo, const Revision *revision, const RepoFile *file, uint64_t size,
                Buffer *bytes, Error *error);
void pull_disconnect(Http *http);
