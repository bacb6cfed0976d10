/* Names that come from users and servers, checked before they reach a path or a URL. */
#pragma once

#include "base/str.h"

enum { NAME_MAX_PART = 96, NAME_MAX_PATH = 1024, COMMIT_DIGITS = 40, SHA1_DIGITS = 40, SHA256_DIGITS = 64 };

typedef struct ModelName {
    Str owner, repo;
    Str quant; /* empty if none was given */
} ModelName;

/* The parts point into `text`. */
bool name_parse(const char *text, ModelName *name);
/* The same, for callers to whom anything else is an error. */
bool name_require(const char *text, ModelName *name, Error *error);
/* Splits a cache folder's name, models--owner--repo. */
bool name_parse_folder(const char *folder, ModelName *name);

/* Whether `path` stays below whatever folder it is joined to, and is safe to print. */
bool name_is_safe_path(Str path);
bool name_is_commit(Str text);
bool name_is_blob(Str text);

/* Ignoring ASCII case. */
bool name_equal(Str a, Str b);
