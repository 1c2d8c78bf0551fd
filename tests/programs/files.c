/* MPI-IO from C. The first argument names the part to run. */
#define _GNU_SOURCE
#include "check.h"
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE
#define FAILS(call, class) CHECK(class_of(call) == class, "%s does not fail with %s", #call, #class)

static MPI_File file;
static MPI_Status status;
static MPI_Request request;
static const char *argument;

/* Mica's system calls come through these, which count them and can make them fail. */
static atomic_long writes, longest_write, longest_read;
static atomic_int short_writes, write_error, close_error, writes_are_held, data_fd = -1;

ssize_t pread64(int fd, void *bytes, size_t length, off64_t offset) {
    if ((long)length > longest_read) longest_read = length;
    return syscall(SYS_pread64, fd, bytes, length, offset);
}

ssize_t pwrite64(int fd, const void *bytes, size_t length, off64_t offset) {
    data_fd = fd;
    writes++;
    if ((long)length > longest_write) longest_write = length;
    while (writes_are_held) nap(0.001);
    if (write_error) return errno = write_error, -1;
    if (short_writes && writes % 3 == 0) return errno = EINTR, -1;
    return syscall(SYS_pwrite64, fd, bytes, short_writes && length > 999 ? 999 : length, offset);
}

int close(int fd) {
    int result = syscall(SYS_close, fd);
    return close_error && fd == data_fd ? errno = close_error, -1 : result;
}

static int class_of(int code) { return MPI_Error_class(code, &code), code; }

static int count_of(MPI_Datatype datatype) {
    int count;
    return MPI_Get_count(&status, datatype, &count), count;
}

static void open_data(int mode) {
    EXPECT(!MPI_File_open(WORLD, "data", mode, MPI_INFO_NULL, &file));
    MPI_File_set_errhandler(file, MPI_ERRORS_ARE_FATAL);
}

static void create(void) { open_data(MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE); }

/* From `start` on, the ranks own cells of `count` items by turns. */
static void take_turns(MPI_Offset start, int count, MPI_Datatype item, const char *representation) {
    MPI_Datatype filetype;
    MPI_Type_create_subarray(1, (int[]){count * size}, &count, (int[]){count * rank}, MPI_ORDER_C, item, &filetype);
    MPI_Type_commit(&filetype);
    MPI_File_set_view(file, start, item, filetype, representation, MPI_INFO_NULL);
    MPI_Type_free(&filetype);
}

static void set_hint(const char *key, const char *value) {
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, key, value);
    MPI_File_set_info(file, info);
    MPI_Info_free(&info);
}

static int hint_is(const char *key, const char *expected) {
    char value[MPI_MAX_INFO_VAL + 1];
    int found;
    MPI_Info info;
    MPI_File_get_info(file, &info);
    MPI_Info_get(info, key, MPI_MAX_INFO_VAL, value, &found);
    MPI_Info_free(&info);
    return expected ? found && !strcmp(value, expected) : !found;
}

/* Reads the file without MPI. */
static ssize_t peek(void *bytes, size_t length, off_t offset) {
    int fd = open("data", O_RDONLY);
    ssize_t found = pread(fd, bytes, length, offset);
    return close(fd), found;
}

/* Each of ten forms moves one int of `v`: five at offsets, and five at the individual pointer. */
#define TEN_FORMS(verb, v)                                                               \
    MPI_File_##verb##_at(file, 5, v + 5, 1, MPI_INT, IGNORE);                            \
    MPI_File_##verb##_at_all_c(file, 6, v + 6, 1, MPI_INT, IGNORE);                      \
    MPI_File_i##verb##_at(file, 7, v + 7, 1, MPI_INT, pending);                          \
    MPI_File_i##verb##_at_all(file, 8, v + 8, 1, MPI_INT, pending + 1);                  \
    MPI_File_##verb##_at_all_begin(file, 9, v + 9, 1, MPI_INT);                          \
    MPI_File_##verb##_at_all_end(file, v + 9, IGNORE);                                   \
    MPI_File_##verb(file, v, 1, MPI_INT, IGNORE);                                        \
    MPI_File_i##verb##_c(file, v + 1, 1, MPI_INT, pending + 2);                          \
    MPI_File_i##verb##_all(file, v + 2, 1, MPI_INT, pending + 3);                        \
    MPI_File_##verb##_all(file, v + 3, 1, MPI_INT, IGNORE);                              \
    MPI_File_##verb##_all_begin(file, v + 4, 1, MPI_INT);                                \
    MPI_File_##verb##_all_end(file, v + 4, &status);                                     \
    MPI_Waitall(4, pending, MPI_STATUSES_IGNORE);                                        \
    EXPECT(count_of(MPI_INT) == 1)

static void forms(void) {
    int out[10], in[10], all[1000], mode;
    MPI_Request pending[4];
    MPI_Offset at;
    for (int i = 0; i < 10; i++) out[i] = i * size + rank;
    open_data(MPI_MODE_CREATE | MPI_MODE_RDWR);
    MPI_File_get_amode(file, &mode);
    EXPECT(mode == (MPI_MODE_CREATE | MPI_MODE_RDWR));
    take_turns(0, 1, MPI_INT, "native");
    TEN_FORMS(write, out);
    MPI_File_sync(file);
    EXPECT(peek(all, sizeof all, 0) == 40 * size);
    for (int i = 0; i < 10 * size; i++) EXPECT(all[i] == i);
    MPI_File_seek(file, -5, MPI_SEEK_CUR);
    TEN_FORMS(read, in);
    EXPECT(!memcmp(in, out, sizeof in));
    MPI_File_seek(file, -2, MPI_SEEK_END);
    MPI_File_read_all(file, in, 10, MPI_INT, &status);
    EXPECT(count_of(MPI_INT) == 2 && in[1] == out[9] && in[2] == out[2]);
    MPI_File_get_byte_offset(file, 3, &at);
    EXPECT(at == 4 * out[3]);

    MPI_File_set_size(file, 8);
    MPI_File_preallocate(file, 4);
    MPI_File_preallocate(file, 12);
    MPI_File_close(&file);
    EXPECT(file == MPI_FILE_NULL);
    open_data(MPI_MODE_WRONLY | MPI_MODE_APPEND | MPI_MODE_SEQUENTIAL);
    MPI_File_set_view(file, MPI_DISPLACEMENT_CURRENT, MPI_INT, MPI_INT, "native", MPI_INFO_NULL);
    MPI_File_write_ordered(file, out, 1, MPI_INT, IGNORE);
    MPI_File_write_ordered_begin(file, out + 1, 1, MPI_INT);
    MPI_File_write_ordered_end(file, out + 1, IGNORE);
    for (int i = 2; i < 10; i += 2) {
        MPI_File_iwrite_shared(file, out + i, 1, MPI_INT, &request);
        MPI_File_write_shared(file, out + i + 1, 1, MPI_INT, IGNORE);
        MPI_Wait(&request, IGNORE);
    }
    MPI_File_close(&file);

    open_data(MPI_MODE_RDONLY | MPI_MODE_DELETE_ON_CLOSE);
    MPI_File_get_size(file, &at);
    EXPECT(at == 12 + 40 * size);
    MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL);
    MPI_File_seek_shared(file, 3, MPI_SEEK_CUR);
    MPI_File_read_ordered(file, in, 1, MPI_INT, IGNORE);
    MPI_File_read_ordered_begin(file, in + 1, 1, MPI_INT);
    MPI_File_read_ordered_end(file, in + 1, IGNORE);
    EXPECT(in[0] == out[0] && in[1] == out[1]);
    MPI_File_iread_shared(file, in + 2, 3, MPI_INT, &request);
    MPI_File_read_shared(file, in + 5, 5, MPI_INT, IGNORE);
    MPI_Wait(&request, IGNORE);
    MPI_Allgather(in, 10, MPI_INT, all, 10, MPI_INT, WORLD);
    char seen[1000] = {0};
    for (int i = 0; i < 10 * size; i++) EXPECT(all[i] < 10 * size && !seen[all[i]]++);
    MPI_File_get_position_shared(file, &at);
    EXPECT(at == 3 + 10 * size);
    MPI_File_close(&file);
    EXPECT(access("data", F_OK));
}

static void extremes(void) {
    const MPI_Offset far = 5LL << 30;
    unsigned char data[4000];
    create();
    /* Two tiles, 5 GiB apart, in buffers of 1,000 bytes. */
    MPI_Datatype cells, filetype, deep = MPI_INT, next;
    MPI_Type_vector(50, 40, 40 * size, MPI_BYTE, &cells);
    MPI_Type_create_resized(cells, 0, far, &filetype);
    MPI_Type_commit(&filetype);
    MPI_File_set_view(file, 40 * rank, MPI_BYTE, filetype, "native", MPI_INFO_NULL);
    set_hint("romio_cb_write", "enable"), set_hint("romio_cb_read", "enable"), set_hint("cb_buffer_size", "1000");
    fill(data, sizeof data, rank);
    MPI_File_write_all(file, data, sizeof data, MPI_BYTE, IGNORE);
    unsigned char cell[40];
    EXPECT(peek(cell, 40, far + 40 * rank) == 40 && !memcmp(cell, data + 2000, 40));
    memset(data, 0, sizeof data);
    MPI_File_read_at_all(file, 0, data, sizeof data, MPI_BYTE, IGNORE);
    verify(data, sizeof data, rank);

    for (int depth = 0; depth < 10000; depth++, deep = next) MPI_Type_contiguous(1, deep, &next);
    MPI_Type_commit(&deep);
    MPI_File_set_view(file, far, deep, deep, "external32", MPI_INFO_NULL);
    MPI_File_write_ordered(file, &(int){rank + 1}, 1, deep, IGNORE);
    EXPECT(peek(cell, 4, far + 4 * rank) == 4 && cell[0] == 0 && cell[3] == rank + 1);
    MPI_File_close(&file);
}

/* Stores an int in one byte, and refuses a negative one. */
static int narrow_extent(MPI_Datatype datatype, MPI_Aint *extent, void *state) {
    return *extent = 1, datatype == MPI_INT && state == &file ? MPI_SUCCESS : MPI_ERR_TYPE;
}

static int narrow(void *memory, MPI_Datatype datatype, int count, void *stored, MPI_Offset first, void *state) {
    for (int i = 0; i < count; i++) ((char *)stored)[i] = ((int *)memory)[first + i];
    return *(int *)memory < 0 || datatype != MPI_INT ? MPI_ERR_OTHER : MPI_SUCCESS;
}

static int widen(void *memory, MPI_Datatype datatype, int count, void *stored, MPI_Offset first, void *state) {
    for (int i = 0; i < count; i++) ((int *)memory)[first + i] = ((char *)stored)[i];
    return MPI_SUCCESS;
}

static void representations(void) {
    unsigned char bytes[24];
    long longs[] = {rank + 1, -2}, back[3] = {0, 0, 7};
    MPI_Aint extent;
    create();
    take_turns(0, 1, MPI_LONG, "external32");
    MPI_File_get_type_extent(file, MPI_LONG, &extent);
    EXPECT(extent == 4);
    MPI_File_write_all(file, longs, 2, MPI_LONG, &status);
    EXPECT(count_of(MPI_LONG) == 2);
    MPI_Barrier(WORLD);
    EXPECT(peek(bytes, 24, 0) == 16 && !memcmp(bytes, "\0\0\0\1\0\0\0\2\xff\xff\xff\xfe", 12));
    MPI_File_iread_at_all(file, 0, back, 3, MPI_LONG, &request);
    MPI_Wait(&request, &status);
    EXPECT(count_of(MPI_LONG) == 2 && back[0] == rank + 1 && back[1] == -2 && back[2] == 7);

    /* The file ends within the second pair. */
    struct { double value; int index; } pairs[2] = {{0, 0}, {3, 3}};
    int elements;
    MPI_File_set_view(file, 0, MPI_BYTE, MPI_BYTE, "external32", MPI_INFO_NULL);
    MPI_File_set_size(file, 23);
    MPI_File_read(file, pairs, 2, MPI_DOUBLE_INT, &status);
    MPI_Get_elements(&status, MPI_DOUBLE_INT, &elements);
    EXPECT(elements == 3 && pairs[0].index == -2 && pairs[1].index == 3);

    EXPECT(!MPI_Register_datarep("narrow", widen, narrow, narrow_extent, &file));
    FAILS(MPI_Register_datarep("narrow", widen, narrow, narrow_extent, &file), MPI_ERR_DUP_DATAREP);
    take_turns(0, 1, MPI_INT, "narrow");
    int ints[] = {'a' + rank, 'c' + rank}, got[2];
    MPI_File_write_all(file, ints, 2, MPI_INT, IGNORE);
    MPI_Barrier(WORLD);
    EXPECT(peek(bytes, 4, 0) == 4 && !memcmp(bytes, "abcd", 4));
    MPI_File_read_at(file, 0, got, 2, MPI_INT, IGNORE);
    EXPECT(!memcmp(got, ints, sizeof got));
    MPI_Offset start;
    MPI_Datatype etype, filetype;
    char name[MPI_MAX_DATAREP_STRING];
    MPI_File_get_view(file, &start, &etype, &filetype, name);
    MPI_File_get_type_extent(file, filetype, &extent);
    EXPECT(start == 0 && etype == MPI_INT && extent == 2 && !strcmp(name, "narrow"));
    MPI_Type_free(&filetype);
    MPI_File_set_errhandler(file, MPI_ERRORS_RETURN);
    FAILS(MPI_File_write_all(file, &(int){-rank}, 1, MPI_INT, IGNORE), (rank ? MPI_ERR_CONVERSION : MPI_SUCCESS));
    MPI_File_close(&file);
}

static MPI_File heard_on;
static int heard;
static void hear(MPI_File *on, int *code, ...) { heard_on = *on, heard = class_of(*code); }

static void mistakes(void) {
    const int creating = MPI_MODE_CREATE | MPI_MODE_WRONLY;
    MPI_Info none = MPI_INFO_NULL;
    FAILS(MPI_File_open(WORLD, "data", MPI_MODE_RDONLY, none, &file), MPI_ERR_NO_SUCH_FILE);
    FAILS(MPI_File_open(WORLD, rank ? "absent" : "data", creating, none, &file), MPI_ERR_NO_SUCH_FILE);
    FAILS(MPI_File_open(WORLD, "ufs:data", creating | MPI_MODE_EXCL, none, &file), MPI_ERR_FILE_EXISTS);
    FAILS(MPI_File_open(WORLD, ".", MPI_MODE_RDONLY, none, &file), MPI_ERR_BAD_FILE);
    FAILS(MPI_File_open(WORLD, "data", rank ? creating : 1 << 20, none, &file), MPI_ERR_AMODE);
    FAILS(MPI_File_open(WORLD, "data", MPI_MODE_CREATE | MPI_MODE_RDONLY, none, &file), MPI_ERR_AMODE);
    FAILS(MPI_File_open(WORLD, "data", rank ? creating : MPI_MODE_RDWR, none, &file), MPI_ERR_NOT_SAME);
    FAILS(MPI_File_sync(file), MPI_ERR_FILE);

    MPI_Errhandler handler;
    MPI_File_create_errhandler(hear, &handler);
    MPI_File_set_errhandler(MPI_FILE_NULL, handler);
    MPI_Errhandler_free(&handler);
    FAILS(MPI_File_delete("absent", none), MPI_ERR_NO_SUCH_FILE);
    EXPECT(heard == MPI_ERR_NO_SUCH_FILE && heard_on == MPI_FILE_NULL);
    MPI_File_open(WORLD, "data", creating, none, &file);
    FAILS(MPI_File_read(file, &heard, 1, MPI_INT, IGNORE), MPI_ERR_ACCESS);
    EXPECT(heard == MPI_ERR_ACCESS && heard_on == file);
    EXPECT(!MPI_File_call_errhandler(file, MPI_ERR_IO) && heard == MPI_ERR_IO);
    EXPECT(MPI_File_f2c(MPI_File_c2f(file)) == file);

    FAILS(MPI_File_write_at(file, -1, "x", 1, MPI_CHAR, IGNORE), MPI_ERR_ARG);
    FAILS(MPI_File_write_at(file, INT64_MAX, "x", 1, MPI_CHAR, IGNORE), MPI_ERR_ARG);
    FAILS(MPI_File_write_all(file, "x", -rank, MPI_CHAR, IGNORE), (rank ? MPI_ERR_COUNT : MPI_SUCCESS));
    FAILS(MPI_File_write_ordered(file, "x", -rank, MPI_CHAR, IGNORE), (rank ? MPI_ERR_COUNT : MPI_SUCCESS));
    FAILS(MPI_File_write_all_end(file, "x", IGNORE), MPI_ERR_IO);
    FAILS(MPI_File_seek(file, -1, MPI_SEEK_CUR), MPI_ERR_ARG);
    FAILS(MPI_File_set_size(file, rank), MPI_ERR_NOT_SAME);
    FAILS(MPI_File_set_view(file, -7 * rank, MPI_INT, MPI_INT, "native", none), MPI_ERR_ARG);
    FAILS(MPI_File_set_view(file, 0, MPI_INT, MPI_SHORT, "native", none), MPI_ERR_TYPE);
    FAILS(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, rank ? "native" : "x", none), MPI_ERR_UNSUPPORTED_DATAREP);
    MPI_Datatype backwards;
    MPI_Type_indexed(2, (int[]){1, 1}, (int[]){2, 0}, MPI_INT, &backwards);
    MPI_Type_commit(&backwards);
    FAILS(MPI_File_set_view(file, 0, MPI_INT, backwards, "native", none), MPI_ERR_IO);
    EXPECT(!MPI_File_close(&file));
    MPI_File_open(WORLD, "data", MPI_MODE_RDONLY | MPI_MODE_SEQUENTIAL, none, &file);
    FAILS(MPI_File_write_shared(file, "x", 1, MPI_CHAR, IGNORE), MPI_ERR_READ_ONLY);
    FAILS(MPI_File_read(file, &heard, 1, MPI_INT, IGNORE), MPI_ERR_UNSUPPORTED_OPERATION);
    EXPECT(!MPI_File_close(&file));
}

static void fatal(void) {
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    MPI_File_open(WORLD, "absent/data", MPI_MODE_RDONLY, MPI_INFO_NULL, &file);
}

static int shares_a_buffer(void) {
    char line[512];
    int found = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps)) found |= !!strstr(line, "memfd:mica-host");
    return fclose(maps), found;
}

enum { MIB = 1 << 20 };
static unsigned char megabyte[MIB];

/* The calls that this rank makes while all write a MiB. */
static long writes_for_a_mib(void) {
    writes = longest_write = 0;
    MPI_File_write_at_all(file, 0, megabyte, MIB, MPI_BYTE, IGNORE);
    return writes;
}

static void hints(void) {
    create();
    EXPECT(hint_is("cb_buffer_size", "65536") && hint_is("cb_nodes", "2") && hint_is("romio_cb_write", "automatic"));
    take_turns(0, 32, MPI_BYTE, "native");
    EXPECT(writes_for_a_mib() == (rank < 2 ? 24 : 0));
    EXPECT(shares_a_buffer() == !strcmp(argument, "sm"));
    set_hint("cb_nodes", rank ? "1" : "99"), set_hint("cb_buffer_size", "262144");
    set_hint("cb_buffer_size", "lots"), set_hint("unknown", "1");
    EXPECT(hint_is("cb_nodes", "3") && hint_is("cb_buffer_size", "262144") && hint_is("unknown", NULL));
    EXPECT(writes_for_a_mib() == 4 && longest_write == 262144);
    set_hint("romio_cb_write", "DISABLE");
    EXPECT(writes_for_a_mib() > 4 && longest_write == 32);
    take_turns(0, MIB, MPI_BYTE, "native");
    set_hint("romio_cb_write", "automatic");
    EXPECT(writes_for_a_mib() == 1);
    set_hint("romio_cb_write", "enable");
    EXPECT(writes_for_a_mib() == 4);
    MPI_File_close(&file);
}

/* Prints what the parameters decide: each is shown by one figure. */
static void tuning(void) {
    create();
    take_turns(0, 32, MPI_BYTE, "native");
    writes_for_a_mib();
    long aggregated = longest_write;
    longest_read = 0;
    MPI_File_read_at(file, 0, megabyte, MIB, MPI_BYTE, IGNORE);
    long sieved = longest_read;
    MPI_File_set_view(file, 0, MPI_BYTE, MPI_BYTE, "native", MPI_INFO_NULL);
    MPI_Datatype halves;
    MPI_Type_vector(MIB / 16, 8, 16, MPI_BYTE, &halves), MPI_Type_commit(&halves);
    longest_write = 0;
    MPI_File_write_at(file, 0, megabyte, 1, halves, IGNORE);
    if (rank == 0) printf("aggregated %ld, sieved %ld, packed %ld\n", aggregated, sieved, (long)longest_write);
    MPI_Type_free(&halves), MPI_File_close(&file);
}

/* MPI leaves this order open, but programs count on it, as the other MPIs keep it. */
static void order(void) {
    enum { LENGTH = 1 << 16, STEPS = 40 };
    create();
    memset(megabyte, rank, LENGTH);
    for (int step = 0; step < STEPS; step++) {
        MPI_File_write_at_all(file, step * LENGTH, megabyte, rank == 0 ? LENGTH : 0, MPI_BYTE, IGNORE);
        MPI_File_write_at_all(file, step * LENGTH, megabyte, rank == 1 ? 8 : 0, MPI_BYTE, IGNORE);
    }
    for (int step = 0; step < STEPS; step++) {
        MPI_File_read_at_all(file, step * LENGTH, megabyte, 1, MPI_BYTE, IGNORE);
        EXPECT(megabyte[0] == 1);
    }
    MPI_File_close(&file);
}

static void faults(void) {
    create();
    short_writes = 1;
    for (int cell = 40; cell <= 40000; cell *= 1000) {
        take_turns(0, cell, MPI_BYTE, "native");
        fill(megabyte, MIB, rank + cell);
        MPI_File_write_all(file, megabyte, MIB, MPI_BYTE, IGNORE);
        memset(megabyte, 0, MIB);
        MPI_File_read_at_all(file, 0, megabyte, MIB, MPI_BYTE, IGNORE);
        verify(megabyte, MIB, rank + cell);
    }
    /* Rank 0 writes for rank 1; rank 2 has nothing to lose. */
    MPI_File_set_errhandler(file, MPI_ERRORS_RETURN);
    take_turns(0, 40, MPI_BYTE, "native");
    write_error = rank == 0 ? EDQUOT : 0;
    FAILS(MPI_File_write_all(file, megabyte, rank < 2 ? MIB : 0, MPI_BYTE, IGNORE), (rank < 2 ? MPI_ERR_QUOTA : 0));
    EXPECT(!MPI_File_iwrite(file, megabyte, 40, MPI_BYTE, &request));
    FAILS(MPI_Wait(&request, IGNORE), (rank ? MPI_SUCCESS : MPI_ERR_QUOTA));
    close_error = rank == 1 ? EIO : 0;
    FAILS(MPI_File_close(&file), MPI_ERR_IO);
    close_error = 0;
    EXPECT(file == MPI_FILE_NULL && access("data", F_OK));
}

static void full(void) {
    create();
    MPI_File_set_errhandler(file, MPI_ERRORS_RETURN);
    FAILS(MPI_File_preallocate(file, 4 * MIB), MPI_ERR_NO_SPACE);
    for (int cell = 40; cell <= 400000; cell *= 100) {
        take_turns(0, cell, MPI_BYTE, "native");
        EXPECT(!MPI_File_set_size(file, 0));
        FAILS(MPI_File_write_all(file, megabyte, MIB, MPI_BYTE, IGNORE), MPI_ERR_NO_SPACE);
        EXPECT(!MPI_File_set_size(file, 0));
        FAILS(MPI_File_write(file, megabyte, MIB, MPI_BYTE, IGNORE), MPI_ERR_NO_SPACE);
    }
    EXPECT(!MPI_File_close(&file));
}

/* Makes no MPI call until the file has `value` at this index of its ints. */
static void compute_until(int index, int value) {
    for (int found = 0; peek(&found, 4, 4 * index), found != value;) nap(0.001);
}

static void background(void) {
    int ones[100], twos[100];
    for (int i = 0; i < 100; i++) ones[i] = 1, twos[i] = 2;
    create();
    take_turns(0, 1, MPI_INT, "native");
    MPI_Request second;
    writes_are_held = 1;
    MPI_File_iwrite(file, ones, 100, MPI_INT, &request);
    MPI_File_iwrite_all(file, twos, 100, MPI_INT, &second);
    writes_are_held = 0;
    compute_until(100 * size - 1, 1), compute_until(200 * size - 1, 2);
    MPI_Wait(&request, IGNORE), MPI_Wait(&second, IGNORE);

    /* Rank 0 has the shared pointer and the locks. */
    MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL);
    MPI_File_set_atomicity(file, 1);
    if (rank == 0) compute_until(size - 2, 3);
    else MPI_File_write_shared(file, &(int){3}, 1, MPI_INT, IGNORE);
    MPI_File_close(&file);
}

static void atomic(void) {
    enum { LENGTH = 20000 };
    MPI_Datatype cell, filetype;
    MPI_Type_contiguous(2000, MPI_BYTE, &cell);
    MPI_Type_create_resized(cell, 0, 40000, &filetype);
    MPI_Type_commit(&filetype);
    create();
    MPI_File_set_view(file, 0, MPI_BYTE, filetype, "native", MPI_INFO_NULL);
    MPI_File_set_atomicity(file, 1);
    for (int turn = 0; turn < 200; turn++) {
        memset(megabyte, turn * size + rank, LENGTH);
        if (turn % 2) MPI_File_write_at(file, 0, megabyte, LENGTH, MPI_BYTE, IGNORE);
        else MPI_File_write_at_all(file, 0, megabyte, LENGTH, MPI_BYTE, IGNORE);
        MPI_File_read_at(file, 0, megabyte, LENGTH, MPI_BYTE, &status);
        EXPECT(count_of(MPI_BYTE) == LENGTH && !memcmp(megabyte, megabyte + 1, LENGTH - 1));
    }
    MPI_File_close(&file);
}

static void hang(void) {
    mkdir("output", 0700);
    EXPECT(!chdir("output"));
    open_data(MPI_MODE_CREATE | MPI_MODE_RDWR);
    MPI_File_write_shared(file, &rank, 1, MPI_INT, IGNORE);
    take_turns(0, 40, MPI_BYTE, "native");
    writes_for_a_mib();
    MPI_File_set_atomicity(file, 1);
    writes_for_a_mib();
    puts("ready");
    nap(60);
}

int main(int argc, char **argv) {
    start(&argc, &argv);
    argument = argv[2];
#define PART(name) if (!strcmp(argv[1], #name)) return name(), MPI_Finalize()
    PART(forms);
    PART(extremes);
    PART(representations);
    PART(mistakes);
    PART(fatal);
    PART(hints);
    PART(tuning);
    PART(order);
    PART(faults);
    PART(full);
    PART(background);
    PART(atomic);
    PART(hang);
    return 2;
}
