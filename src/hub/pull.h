/* The part of the hub that needs the network: pull.c, or pull_absent.c in a build without it. */
#pragma once

#include "hub/catalog.h"

/* Completes the model that `wish` picks in the newest revision, and makes that revision main. */
bool pull_model(Repo *repo, Wish wish, Path *path, Error *error);
