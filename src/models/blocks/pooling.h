/* How an encoder's rows become one vector: by a GGUF's settings, or a folder's sentence-transformers files.
 */
#pragma once

#include "models/loader.h"

/* Sets the model's `pooling` and `unit_length`, and lowers its context to the length that it was tuned for.
 */
void pooling_read(Loader *loader, Model *model);
