/* Makes one of Weir's own calls fail. The linker's --wrap sends them here. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef enum Fault {
    FAULT_NONE,
    FAULT_MEMORY,   /* an allocation, even one that an arena has room for */
    FAULT_READ,     /* with an I/O error */
    FAULT_END,      /* a read finds that the file has shrunk */
    FAULT_DISK,     /* the disk is full from this write or sync on */
    FAULT_PIECEMEAL /* nothing fails, but every read and write is interrupted or short */
} Fault;

/* Lets `skipped` calls of that kind pass first. */
void fault_arm(Fault fault, uint64_t skipped);
bool fault_has_struck(void);
/* How many calls of that kind there have been since. */
uint64_t fault_calls(void);
