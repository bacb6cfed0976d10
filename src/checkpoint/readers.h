/* What checkpoint.c and the reader of each container share. */
#pragma once

#include "checkpoint/checkpoint.h"

bool gguf_read(Checkpoint *checkpoint, Error *error);
bool safetensors_read(Checkpoint *checkpoint, Error *error);

/* Opens a file that the checkpoint then owns. */
const File *checkpoint_add_file(Checkpoint *checkpoint, const char *path, Error *error);
/* Takes a tensor with all but `bytes` set, and checks its shape and that it lies inside its file. */
bool checkpoint_add_tensor(Checkpoint *checkpoint, Tensor *tensor, Error *error);
/* The failure of a file that ends before `what` does. */
bool fail_cut_short(const File *file, const char *what, Error *error);
