/* One file, from the Hub into a verified blob and its snapshot. */
#pragma once

#include "hub/http.h"
#include "hub/store.h"

/* The bytes that are still to come, given what the cache holds. `file` has an id. */
uint64_t download_remaining(const Repo *repo, const RepoFile *file);

void download_add_url(const Http *http, const Repo *repo, const Revision *revision, const RepoFile *file,
                      Buffer *url);

/* Waits for any other program that is downloading the same bytes. A failure keeps what has arrived, unless
 * that is known to be wrong. */
bool download_file(Http *http, const Repo *repo, const Revision *revision, RepoFile *file, Error *error);
