/* What checkpoint.c and the reader of each container share. */
#pragma once

#include "checkpoint/checkpoint.h"

bool gguf_read(Checkpoint *checkpoint, Error *error);
/* These two follow the folder's settings. A folder without safetensors files is no failure. */
bool safetensors_read(Checkpoint *checkpoint, Error *error);
bool onnx_read(Checkpoint *checkpoint, const char *path, Error *error);
/* For a folder whose tensors are sorted by name, which they then no longer are. */
bool quantised_join(Checkpoint *checkpoint, Error *error);

/* Opens a file that the checkpoint then owns. */
const File *checkpoint_add_file(Checkpoint *checkpoint, const char *path, Error *error);
/* Sets `bytes`, unless the type is unsupported, and checks the tensor's shape and that it is in its file. */
bool checkpoint_add_tensor(Checkpoint *checkpoint, Tensor *tensor, Error *error);
/* The failure of a file that ends before `what` does. */
bool fail_cut_short(const File *file, const char *what, Error *error);
