/* What a reader and its child process say to each other. */
#pragma once

#include "io/hdf5/reader.h"

constexpr int QS_H5_MAX_PATH = 2048;
constexpr int QS_H5_MAX_OBJECTS = 200000;

enum qs_h5_verb {
    QS_H5_DESCRIBE,  /* gives a struct qs_h5_info */
    QS_H5_READ_ALL,  /* gives elements, or strings that each end with a NUL */
    QS_H5_READ_ROWS, /* gives elements */
    QS_H5_LIST,      /* gives paths that each end with a NUL */
};

/* Without padding, so that requests can be compared as bytes. */
struct qs_h5_request {
    uint64_t verb, first, count;
    char path[QS_H5_MAX_PATH];
    char attribute[64]; /* empty for the object itself */
};

/* Followed by `size` bytes: the answer, or a message. The first reply is to opening the file. */
struct qs_h5_reply {
    uint64_t failed, size;
};

/* A path, and the content if it is already in memory. */
struct qs_h5_origin {
    const char *path;
    void *image;
    size_t image_size;
};

/* Both are false if the other side is gone. */
bool qs_h5_send(int socket, const void *data, size_t size);
bool qs_h5_receive(int socket, void *data, size_t size);

/* The life of the child, which ends when the socket is closed. */
[[noreturn]] void qs_h5_serve(int socket, const struct qs_h5_origin *origin);

/* In the child: leaves the parent's files and signals behind, and gives the socket's new number. */
int qs_h5_confine(int socket);
/* In the child: the time and memory for the next piece of work, which handles so many bytes. */
void qs_h5_allow(size_t bytes);

/* In the parent: the answer and a NUL after it, to be released with g_free. */
[[nodiscard]] void *qs_h5_ask(struct qs_h5_reader *reader, enum qs_h5_verb verb, const char *path,
                              const char *attribute, size_t limit, size_t *size,
                              struct qs_error *err);

struct qs_h5_reader {
    struct qs_h5_link *link;
    json_t *checksums; /* or nullptr */
};
