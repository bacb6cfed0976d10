/* The sampling that a model's makers recommend. */
#pragma once

#include "checkpoint/gguf_writer.h"
#include "decode/sampler.h"
#include "models/model.h"

/* From generation_config.json or a GGUF's general.sampling keys, and for the rest from the family. */
bool advice_read(const Checkpoint *checkpoint, const Family *family, const Log *log, Sampling *sampling,
                 Error *error);
void advice_export(const Sampling *sampling, GgufHeader *header);
