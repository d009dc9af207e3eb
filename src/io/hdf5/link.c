/* The parent's end of the line to the child that reads. */
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/memory.h"
#include "io/hdf5/library.h"
#include "io/hdf5/protocol.h"

constexpr int SOCKET_BUFFER = 1 << 20;

struct qs_h5_link {
    pthread_mutex_t lock;
    pid_t child;
    int socket;
    bool broken;               /* the child died or talks nonsense */
    struct qs_h5_request last; /* the last one sent */
    bool ahead;                /* `last` was a guess, and its reply is still to be taken */
};

bool qs_h5_send(int socket, const void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t sent = send(socket, (const char *)data + done, size - done, MSG_NOSIGNAL);

        if (sent < 0 && errno != EINTR)
            return false;
        done += (size_t)MAX(sent, 0);
    }
    return true;
}

bool qs_h5_receive(int socket, void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = recv(socket, (char *)data + done, size - done, MSG_WAITALL);

        if (got == 0 || (got < 0 && errno != EINTR))
            return false;
        done += (size_t)MAX(got, 0);
    }
    return true;
}

static int give_up(struct qs_h5_link *link, struct qs_error *err)
{
    link->broken = true;
    return qs_error_set(err, "damaged HDF5 file (the HDF5 library crashed or hung on it)");
}

static int receive(struct qs_h5_link *link, void *to, size_t size, struct qs_error *err)
{
    return link->broken || !qs_h5_receive(link->socket, to, size) ? give_up(link, err) : 0;
}

/* Gives the size of the answer that follows, or the child's error. */
static int receive_header(struct qs_h5_link *link, size_t *size, struct qs_error *err)
{
    char message[sizeof err->message] = "";
    struct qs_h5_reply reply = {};

    if (receive(link, &reply, sizeof reply, err) < 0)
        return -1;
    *size = reply.size;
    if (!reply.failed)
        return 0;
    if (reply.size >= sizeof message)
        return give_up(link, err);
    return receive(link, message, reply.size, err) < 0 ? -1 : qs_error_set(err, "%s", message);
}

static void skip(struct qs_h5_link *link, size_t size)
{
    struct qs_error ignored;
    char bytes[16384];

    for (size_t done = 0; done < size && !link->broken; done += sizeof bytes)
        receive(link, bytes, MIN(sizeof bytes, size - done), &ignored);
}

static void send_request(struct qs_h5_link *link, const struct qs_h5_request *request)
{
    link->last = *request;
    if (!link->broken && !qs_h5_send(link->socket, request, sizeof *request))
        link->broken = true;
}

static int exchange(struct qs_h5_link *link, const struct qs_h5_request *request, size_t *size,
                    struct qs_error *err)
{
    bool guessed = link->ahead && memcmp(request, &link->last, sizeof *request) == 0;

    if (link->ahead && !guessed && receive_header(link, size, err) == 0)
        skip(link, *size);
    link->ahead = false;
    if (!guessed)
        send_request(link, request);
    return receive_header(link, size, err);
}

static int name_object(struct qs_h5_request *request, const char *path, const char *attribute,
                       struct qs_error *err)
{
    g_strlcpy(request->attribute, attribute ? attribute : "", sizeof request->attribute);
    if (g_strlcpy(request->path, *path ? path : "/", sizeof request->path) >= sizeof request->path)
        return qs_error_set(err, "a path is past the limit of %d bytes", QS_H5_MAX_PATH - 1);
    return 0;
}

static char *receive_answer(struct qs_h5_link *link, size_t size, size_t limit,
                            struct qs_error *err)
{
    g_autofree char *answer = nullptr;

    if (size > limit)
        qs_error_set(err, "it is past the limit of %zu bytes", limit);
    else
        answer = qs_alloc(size + 1, 1, err);
    if (!answer) {
        skip(link, size);
        return nullptr;
    }
    answer[size] = '\0';
    return receive(link, answer, size, err) < 0 ? nullptr : g_steal_pointer(&answer);
}

void *qs_h5_ask(struct qs_h5_reader *reader, enum qs_h5_verb verb, const char *path,
                const char *attribute, size_t limit, size_t *size, struct qs_error *err)
{
    struct qs_h5_request request = {.verb = verb};
    struct qs_h5_link *link = reader->link;
    char *answer = nullptr;

    if (name_object(&request, path, attribute, err) < 0)
        return nullptr;
    pthread_mutex_lock(&link->lock);
    if (exchange(link, &request, size, err) == 0)
        answer = receive_answer(link, *size, limit, err);
    pthread_mutex_unlock(&link->lock);
    return answer;
}

static bool continues(const struct qs_h5_link *link, const struct qs_h5_request *request)
{
    const struct qs_h5_request *last = &link->last;

    return last->verb == request->verb && strcmp(last->path, request->path) == 0 &&
           request->first == last->first + (link->ahead ? 0 : last->count);
}

int qs_h5_read_rows(struct qs_h5_reader *reader, const char *path, size_t first, size_t count,
                    void *to, size_t size, struct qs_error *err)
{
    struct qs_h5_request request = {.verb = QS_H5_READ_ROWS, .first = first, .count = count};
    struct qs_h5_link *link = reader->link;
    size_t offered = 0;

    if (name_object(&request, path, nullptr, err) < 0)
        return -1;
    pthread_mutex_lock(&link->lock);
    bool in_sequence = continues(link, &request);
    int result = exchange(link, &request, &offered, err);
    if (result == 0)
        result = offered == size ? receive(link, to, size, err) : give_up(link, err);
    /* The child decodes the next rows while these are used, so no thread waits for them. */
    if (result == 0 && in_sequence) {
        request.first += count;
        send_request(link, &request);
        link->ahead = true;
    }
    pthread_mutex_unlock(&link->lock);
    return result;
}

static int start_child(struct qs_h5_link *link, const struct qs_h5_origin *origin,
                       struct qs_error *err)
{
    int ends[2];
    size_t size;

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return qs_error_set(err, "cannot start the HDF5 reader: %s", g_strerror(errno));
    setsockopt(ends[1], SOL_SOCKET, SO_SNDBUF, &(int){SOCKET_BUFFER}, sizeof(int));
    link->socket = ends[0];
    qs_h5_lock();
    link->child = fork();
    if (link->child == 0)
        qs_h5_serve(ends[1], origin);
    if (link->child < 0)
        qs_error_set(err, "cannot start the HDF5 reader: %s", g_strerror(errno));
    qs_h5_unlock();
    close(ends[1]);
    return link->child < 0 ? -1 : receive_header(link, &size, err);
}

static struct qs_h5_reader *open_origin(const struct qs_h5_origin *origin, struct qs_error *err)
{
    g_autoptr(qs_h5_reader) reader = g_new0(struct qs_h5_reader, 1);

    reader->link = g_new0(struct qs_h5_link, 1);
    reader->link->socket = -1;
    pthread_mutex_init(&reader->link->lock, nullptr);
    return start_child(reader->link, origin, err) < 0 ? nullptr : g_steal_pointer(&reader);
}

struct qs_h5_reader *qs_h5_open(const char *path, struct qs_error *err)
{
    return open_origin(&(struct qs_h5_origin){.path = path}, err);
}

struct qs_h5_reader *qs_h5_open_image(void *image, size_t size, struct qs_error *err)
{
    /* The library wants a name that no file has. */
    return open_origin(&(struct qs_h5_origin){"/dev/null/image", image, size}, err);
}

void qs_h5_close(struct qs_h5_reader *reader)
{
    if (!reader)
        return;
    if (reader->link->child > 0) {
        kill(reader->link->child, SIGKILL);
        while (waitpid(reader->link->child, nullptr, 0) < 0 && errno == EINTR)
            continue;
    }
    if (reader->link->socket >= 0)
        close(reader->link->socket);
    pthread_mutex_destroy(&reader->link->lock);
    json_decref(reader->checksums);
    g_free(reader->link);
    g_free(reader);
}
