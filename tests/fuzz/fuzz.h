/* What the fuzz targets share. A target aborts if its input breaks a promise. It is linked with libFuzzer, or
 * with replay.c. */
#pragma once

#include "base/size.h"
#include "fuzz/faults.h"
#include "support/check.h"

/* Each target defines this. */
void fuzz(Str input);

/* Takes a byte from the front, or gives 0. */
uint8_t take_byte(Str *input);
/* Takes the text before the first NUL, and the NUL. */
Str take_part(Str *input);

/* A file in a folder of this process's own, which goes when it ends. The path lasts as long. */
const char *scratch_path(const char *name);
/* Writes a file there, and fills it up to `size` with zeros. */
const char *scratch_write(const char *name, Str bytes, uint64_t size);
/* The folder in WEIR_FUZZ_MODEL, where seeds.py has put a tiny chat model. */
const char *model_folder(void);
