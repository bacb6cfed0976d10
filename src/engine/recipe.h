/* A quant's name is a recipe: which format each tensor gets. */
#pragma once

#include "models/export.h"

typedef struct Recipe {
    const char *name;
    uint32_t file_type; /* GGUF's general.file_type */
    Format usual, sensitive, head;
} Recipe;

const Recipe *recipe_find(const char *name, Error *error);

/* The recipe's format for the tensor, in a model of `layers` layers whose embedding is `tied` to its head. */
Format recipe_format(const Recipe *recipe, const ExportTensor *tensor, uint32_t layers, bool tied);
/* The nearest format of no less precision whose blocks divide rows of `inputs` weights. */
Format format_fitting(Format format, uint64_t inputs);
