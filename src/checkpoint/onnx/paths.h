/* What a traced export's parameters are called in a safetensors folder. Whoever traces a model wraps it, or
 * calls its parts directly, so a path's start says nothing: it is replaced up to the first word that does. */
#pragma once

#include "checkpoint/onnx/names.h"

typedef struct Anchors Anchors;

/* Both take config.json. The second is NULL unless Weir can read the model's vision encoder. */
const Anchors *text_anchors(const Json *settings);
const Anchors *tower_anchors(const Json *settings);

/* `path` has dots between its words. False if it has no place. */
bool anchor_path(const Anchors *anchors, const char *path, Named *named);
