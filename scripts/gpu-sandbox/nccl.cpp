// NCCL among the processes of one machine, through a mapped file.
//
// When its stream reaches a collective, a rank posts what it asks for, when, and a small payload. Once all have, each
// checks that they agree, and works out the result and the end for itself. No rank can be two collectives ahead of
// another, so two posts a rank are enough.
//
// A send and its receive meet in the same way, in a file for that one message. Neither ends before the other has begun.
#define __CUDA_FP16_H__  // nccl.h does not need these, and they need headers that the wheels lack
#define __CUDA_BF16_H__
#define __CUDA_FP8_H__
#include <nccl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>
#include <thread>
#include <utility>

#include "sandbox.h"

using namespace sandbox;

namespace {

enum Kind { ALL_REDUCE, REDUCE, REDUCE_SCATTER, BROADCAST, ALL_GATHER, GATHER, ALL_TO_ALL };
const char *const NAMES[] = {"ncclAllReduce", "ncclReduce", "ncclReduceScatter", "ncclBroadcast",
                             "ncclAllGather", "ncclGather", "ncclAlltoAll"};
struct Request {
    Kind kind;
    size_t count;
    ncclDataType_t type;
    int operation, root;
    bool operator==(const Request &) const = default;
};
struct Post {
    Request request;
    double arrival;
    alignas(8) char payload[MOST_REAL_BYTES];
};
struct Member {
    std::atomic<uint64_t> posted;
    std::atomic<bool> has_joined;
    uint32_t node;
    int gpu, color, key;
    Post posts[2];
};

enum Side { SEND, RECEIVE };
const char *const SIDE_NAMES[] = {"ncclSend", "ncclRecv"};
struct Message {
    struct {
        std::atomic<bool> is_posted;
        size_t bytes;
        double arrival;
    } sides[2];
    char payload[MOST_REAL_BYTES];
};
struct Transfer {  // one rank's side of a message
    ncclComm *comm;
    cudaStream_t stream;
    Side side;
    int peer;
    void *buffer;
    size_t bytes;
    std::string path;
    Message *message = nullptr;  // mapped once the stream has got there
};

}  // namespace

struct ncclComm {
    std::string name;
    int rank, size, device, splits = 0;
    Member *members;
    uint64_t asked = 0;
    std::map<std::pair<Side, int>, uint64_t> transfers;  // so far, by side and peer
    Moment last;  // the collectives of a communicator run in order, whatever their streams
    std::atomic<ncclResult_t> error = ncclSuccess;
    std::atomic<bool> is_aborted = false;
};

namespace {

auto &last_fault = *new std::string;
auto &factors = *new std::map<int, double>;  // of the PreMulSum operations
std::atomic<int> job_ranks_on_node = 1;      // the most that any communicator of this process has
thread_local int group_depth = 0;
thread_local std::vector<Transfer> grouped;  // since ncclGroupStart

ncclResult_t refuse(ncclResult_t error, const std::string &fault) { return log("FAULT", last_fault = fault), error; }

size_t bytes_of(ncclDataType_t type) {
    if (type == ncclInt64 || type == ncclUint64 || type == ncclFloat64) return 8;
    if (type == ncclInt32 || type == ncclUint32 || type == ncclFloat32) return 4;
    return type == ncclFloat16 || type == ncclBfloat16 ? 2 : 1;
}

std::string describe(const Request &r) {
    return NAMES[r.kind] + ("(count " + std::to_string(r.count) + ", type " + std::to_string(r.type)) + ", operation " +
           std::to_string(r.operation) + ", root " + std::to_string(r.root) + ")";
}

struct Bfloat16 {
    uint16_t bits;
    Bfloat16(long double value) : bits(std::bit_cast<uint32_t>(float(value)) >> 16) {}
    operator long double() const { return std::bit_cast<float>(uint32_t(bits) << 16); }
};

template <class T, class Wide>
void reduce_as(void *result, const std::vector<const char *> &parts, const Request &request) {
    int operation = request.operation;
    double factor = operation == ncclAvg ? 1.0 / parts.size() : operation >= ncclNumOps ? factors[operation] : 1;
    for (size_t i = 0; i < request.count; i++) {
        Wide total = reinterpret_cast<const T *>(parts[0])[i];
        for (size_t rank = 1; rank < parts.size(); rank++) {
            Wide one = reinterpret_cast<const T *>(parts[rank])[i];
            total = operation == ncclMax    ? std::max(total, one)
                    : operation == ncclMin  ? std::min(total, one)
                    : operation == ncclProd ? total * one
                                            : total + one;
        }
        static_cast<T *>(result)[i] = factor == 1 ? T(total) : T(total * factor);
    }
}

void reduce(void *result, const std::vector<const char *> &parts, const Request &request) {
    switch (request.type) {
        case ncclInt8: return reduce_as<int8_t, int64_t>(result, parts, request);
        case ncclUint8: return reduce_as<uint8_t, int64_t>(result, parts, request);
        case ncclInt32: return reduce_as<int32_t, int64_t>(result, parts, request);
        case ncclInt64: return reduce_as<int64_t, int64_t>(result, parts, request);
        case ncclFloat16: return reduce_as<_Float16, float>(result, parts, request);
        case ncclBfloat16: return reduce_as<Bfloat16, long double>(result, parts, request);
        case ncclFloat32: return reduce_as<float, float>(result, parts, request);
        case ncclFloat64: return reduce_as<double, double>(result, parts, request);
        default: log("unsupported", "a reduction of type " + std::to_string(request.type));
    }
}

size_t sent_bytes(const ncclComm &comm, const Request &r) {
    return r.count * bytes_of(r.type) * (r.kind == REDUCE_SCATTER || r.kind == ALL_TO_ALL ? comm.size : 1);
}

void deliver(const ncclComm &comm, const Request &r, uint64_t turn, char *result) {
    size_t bytes = r.count * bytes_of(r.type), own = r.kind == REDUCE_SCATTER || r.kind == ALL_TO_ALL ? comm.rank : 0;
    std::vector<const char *> parts;
    for (int rank = 0; rank < comm.size; rank++)
        parts.push_back(comm.members[rank].posts[turn % 2].payload + own * bytes);
    if ((r.kind == REDUCE || r.kind == GATHER) && comm.rank != r.root) return;
    if (r.kind == BROADCAST) memcpy(result, parts[r.root], bytes);
    if (r.kind <= REDUCE_SCATTER) reduce(result, parts, r);
    for (int rank = 0; r.kind >= ALL_GATHER && rank < comm.size; rank++)
        memcpy(result + rank * bytes, parts[rank], bytes);
}

int ranks_on_own_node(const ncclComm &comm) {
    auto is_on_own_node = [&](const Member &member) { return member.node == comm.members[comm.rank].node; };
    return std::count_if(comm.members, comm.members + comm.size, is_on_own_node);
}

// The link's bandwidth is the bus bandwidth of nccl-tests. The network's is that of a whole node, so a communicator
// with only some of the job's ranks on the node, as HSDP has, gets their share of it.
double seconds_for(const ncclComm &comm, const Request &r) {
    if (comm.size == 1) return 0;
    double others = comm.size - 1;
    double share = r.kind == ALL_REDUCE ? 2 * others / comm.size : r.kind == REDUCE || r.kind == BROADCAST ? 1 : others;
    double bytes = share * r.count * bytes_of(r.type);
    int on_node = ranks_on_own_node(comm);
    if (on_node == comm.size) return knobs().link_s + bytes / knobs().link_bytes_per_s;
    return knobs().network_s + bytes / (knobs().network_bytes_per_s * on_node / job_ranks_on_node);
}

std::optional<double> meet(ncclComm &comm, uint64_t turn, const Request &request, const void *from, void *to,
                           double start) {
    if (comm.is_aborted || comm.error) return std::max(start, now());
    Member &own = comm.members[comm.rank];
    bool is_real = request.count && sent_bytes(comm, request) <= MOST_REAL_BYTES, is_new = own.posted < turn;
    if (is_new) {
        Post &post = own.posts[turn % 2];
        post.request = request, post.arrival = start;
        if (is_real && (request.kind != BROADCAST || comm.rank == request.root))
            memcpy(post.payload, host_address(from), sent_bytes(comm, request));
        own.posted = turn;
    }
    if (std::any_of(comm.members, comm.members + comm.size, [&](Member &m) { return m.posted < turn; })) return {};
    if (is_new && comm.size > 1) ring_bell();
    for (int rank = 0; rank < comm.size; rank++) {
        const Post &post = comm.members[rank].posts[turn % 2];
        start = std::max(start, post.arrival);
        if (post.request != request)
            comm.error = refuse(ncclInvalidUsage, "collective " + std::to_string(turn) + " is " + describe(request) +
                                                      " here, and " + describe(post.request) + " on rank " +
                                                      std::to_string(rank) + ". NCCL would hang or corrupt data");
    }
    if (is_real && !comm.error) deliver(comm, request, turn, static_cast<char *>(host_address(to)));
    return start + seconds_for(comm, request);
}

ncclResult_t collective(ncclComm *comm, Request request, const void *from, void *to, cudaStream_t handle) {
    if (enter(NAMES[request.kind])) return ncclUnhandledCudaError;
    Lock lock(mutex);
    Stream &stream = stream_of(handle, comm->device);
    if (comm->error) return comm->error;
    if (comm->is_aborted) return refuse(ncclInvalidArgument, "a collective on a communicator that has ended");
    for (const void *buffer : {from, static_cast<const void *>(to)})
        if (request.count && buffer && device_of(buffer) != comm->device)
            return refuse(ncclInvalidArgument, describe(request) + " has a buffer that is not on the rank's device");
    if (stream.capture) return log("unsupported", "a collective in a graph"), ncclInvalidUsage;
    Work work{.name = NAMES[request.kind], .after = comm->last};
    work.ends = comm->last = std::make_shared<std::optional<double>>();
    work.meet = [=, turn = ++comm->asked](double start) { return meet(*comm, turn, request, from, to, start); };
    log("collective", describe(request));
    return submit(lock, stream, std::move(work)) ? ncclUnhandledCudaError : ncclSuccess;
}

double seconds_for(const Transfer &transfer, size_t bytes) {
    const ncclComm &comm = *transfer.comm;
    if (transfer.peer == comm.rank) return bytes / knobs().memory_bytes_per_s;
    if (comm.members[transfer.peer].node == comm.members[comm.rank].node)
        return knobs().link_s + bytes / knobs().link_bytes_per_s;
    return knobs().network_s + bytes / knobs().network_bytes_per_s;
}

bool has_peer_come(const Transfer &transfer) { return transfer.message->sides[1 - transfer.side].is_posted; }

void post(Transfer &transfer, double start) {
    transfer.message = static_cast<Message *>(map_shared(transfer.path, sizeof(Message)));
    auto &own = transfer.message->sides[transfer.side];
    own.bytes = transfer.bytes;
    own.arrival = start;
    if (transfer.side == SEND && transfer.bytes && transfer.bytes <= MOST_REAL_BYTES)
        memcpy(transfer.message->payload, host_address(transfer.buffer), transfer.bytes);
    own.is_posted = true;
    if (has_peer_come(transfer)) ring_bell();
}

// Delivers a message that both sides have posted, and returns when the peer came.
double complete(Transfer &transfer) {
    auto &other = transfer.message->sides[1 - transfer.side];
    double arrival = other.arrival;
    if (other.bytes != transfer.bytes)
        transfer.comm->error = refuse(
            ncclInvalidUsage, SIDE_NAMES[transfer.side] + (" of " + std::to_string(transfer.bytes)) + " bytes meets " +
                                  std::to_string(other.bytes) + " on rank " + std::to_string(transfer.peer) +
                                  ". NCCL would hang or corrupt data");
    else if (transfer.side == RECEIVE && transfer.bytes && transfer.bytes <= MOST_REAL_BYTES)
        memcpy(host_address(transfer.buffer), transfer.message->payload, transfer.bytes);
    if (transfer.side == RECEIVE) unlink(transfer.path.c_str());
    munmap(transfer.message, sizeof(Message));
    return arrival;
}

// The transfers of a group are one kernel, which ends with the last of them. Those in one direction share the link.
std::optional<double> meet(std::vector<Transfer> &transfers, double start) {
    const ncclComm &comm = *transfers[0].comm;
    if (comm.is_aborted || comm.error) return std::max(start, now());
    for (Transfer &transfer : transfers)
        if (!transfer.message) post(transfer, start);
    if (!std::ranges::all_of(transfers, has_peer_come)) return {};
    double end = start;
    size_t bytes_by_side[2] = {};
    for (Transfer &transfer : transfers) {
        end = std::max(end, std::max(start, complete(transfer)) + seconds_for(transfer, transfer.bytes));
        if (transfer.peer == comm.rank) continue;
        bytes_by_side[transfer.side] += transfer.bytes;
        end = std::max(end, start + seconds_for(transfer, bytes_by_side[transfer.side]));
    }
    return end;
}

// Queues the transfers since ncclGroupStart, as one kernel for each communicator and stream.
ncclResult_t launch_grouped() {
    if (grouped.empty()) return ncclSuccess;
    std::map<std::pair<ncclComm *, cudaStream_t>, std::vector<Transfer>> kernels;
    for (Transfer &transfer : std::exchange(grouped, {})) kernels[{transfer.comm, transfer.stream}].push_back(transfer);
    if (enter("ncclSendRecv")) return ncclUnhandledCudaError;
    Lock lock(mutex);
    for (auto &[place, transfers] : kernels) {
        auto [comm, handle] = place;
        Work work{.name = "ncclSendRecv", .after = comm->last};
        work.ends = comm->last = std::make_shared<std::optional<double>>();
        work.meet = [own = transfers](double start) mutable { return meet(own, start); };
        if (submit(lock, stream_of(handle, comm->device), std::move(work))) return ncclUnhandledCudaError;
    }
    return ncclSuccess;
}

ncclResult_t add_to_group(Transfer transfer) {
    const char *name = SIDE_NAMES[transfer.side];
    if (enter(name)) return ncclUnhandledCudaError;
    Lock lock(mutex);
    ncclComm &comm = *transfer.comm;
    std::string call =
        name + ("(" + std::to_string(transfer.bytes)) + " bytes, peer " + std::to_string(transfer.peer) + ")";
    if (comm.error) return comm.error;
    if (comm.is_aborted) return refuse(ncclInvalidArgument, call + " on a communicator that has ended");
    if (transfer.peer < 0 || transfer.peer >= comm.size) return refuse(ncclInvalidArgument, call + " has no such peer");
    if (transfer.bytes && device_of(transfer.buffer) != comm.device)
        return refuse(ncclInvalidArgument, call + " has a buffer that is not on the rank's device");
    if (stream_of(transfer.stream, comm.device).capture)
        return log("unsupported", "a transfer in a graph"), ncclInvalidUsage;
    int sender = transfer.side == SEND ? comm.rank : transfer.peer;
    int receiver = transfer.side == SEND ? transfer.peer : comm.rank;
    uint64_t turn = ++comm.transfers[{transfer.side, transfer.peer}];
    transfer.path = knobs().dir + "/run/" + comm.name + "-from" + std::to_string(sender) + "-to" +
                    std::to_string(receiver) + "-" + std::to_string(turn);
    log("transfer", call);
    grouped.push_back(transfer);
    return ncclSuccess;
}

ncclResult_t start_transfer(Transfer transfer) {
    if (ncclResult_t error = add_to_group(transfer)) return error;
    return group_depth ? ncclSuccess : launch_grouped();
}

// Blocks until every rank has come, as NCCL's start does.
Member *rendezvous(const std::string &name, int size, int rank, int color = 0, int key = 0) {
    std::string path = knobs().dir + "/run/" + name;
    auto *members = static_cast<Member *>(map_shared(path, size * sizeof(Member)));
    members[rank].gpu = visible_gpus()[current_device], members[rank].color = color, members[rank].key = key;
    members[rank].node = node_id();
    members[rank].has_joined = true;
    while (!std::all_of(members, members + size, [](Member &m) { return m.has_joined.load(); })) usleep(2000);
    return unlink(path.c_str()), members;
}

// A rank whose host is busy elsewhere must still post when its stream gets to the next collective.
void keep_streams_moving() {
    for (uint32_t seen = bell();; await_bell(seen)) {
        Lock lock(mutex);
        seen = bell();
        advance();
    }
}

// Opens NCCL_DEBUG_FILE, whose name may have %h for the host and %p for the process. Without one, the log is stdout.
FILE *open_debug_file(const std::string &host) {
    const char *pattern = getenv("NCCL_DEBUG_FILE");
    std::string path;
    for (const char *at = pattern; at && *at; at++) {
        if (*at != '%' || !at[1] || !strchr("hp%", at[1])) path += *at;
        else if (*++at == 'h') path += host;
        else path += *at == 'p' ? std::to_string(getpid()) : "%";
    }
    FILE *file = fopen(path.c_str(), "w");
    return file ? file : stdout;
}

// With NCCL_DEBUG=INFO, names the network as NCCL and its plugin for libfabric do when a communicator starts.
void report_network() {
    const char *level = getenv("NCCL_DEBUG"), *subsystems = getenv("NCCL_DEBUG_SUBSYS");
    if (!level || strcasecmp(level, "INFO")) return;
    if (subsystems && !strcasestr(subsystems, "INIT") && strcasecmp(subsystems, "ALL")) return;
    char host[256] = {};
    gethostname(host, sizeof host - 1);
    host[strcspn(host, ".")] = 0;
    static FILE *file = open_debug_file(host);
    auto info = [&](const std::string &text) {
        fprintf(file, "%s:%d:%d [%d] NCCL INFO %s\n", host, getpid(), gettid(), current_device, text.c_str());
        fflush(file);
    };
    std::string network = getenv("GPU_SANDBOX_NCCL_NET") ?: "IB";
    if (network != "IB" && network != "Socket") {
        info("NET/OFI Selected provider is " + network + ", fabric is " + network + " (found 1 nics)");
        network = "Libfabric";
    }
    info("Using network " + network);
}

ncclResult_t join(ncclComm **made, const std::string &name, int size, int rank) {
    if (cudaFree(nullptr)) return ncclUnhandledCudaError;
    Member *members = rendezvous(name, size, rank);
    int gpu = members[rank].gpu;
    for (int other = 0; other < size; other++)
        if (other != rank && members[other].gpu == gpu && members[other].node == members[rank].node)
            return refuse(ncclInvalidUsage, "Duplicate GPU detected : rank " + std::to_string(rank) + " and rank " +
                                                std::to_string(other) + " both on CUDA device " + pci_address_of(gpu));
    size_t bytes = size > 1 ? knobs().nccl_bytes : 0;
    if (used_bytes(gpu) + bytes > knobs().memory_bytes)
        return last_fault = "Cuda failure 2 'out of memory'", ncclUnhandledCudaError;
    own_usage(gpu).bytes += bytes;
    static std::once_flag once;
    std::call_once(once, [] { std::thread(keep_streams_moving).detach(); });
    report_network();
    log("communicator", "rank " + std::to_string(rank) + " of " + std::to_string(size));
    *made = new ncclComm{.name = name, .rank = rank, .size = size, .device = current_device, .members = members};
    job_ranks_on_node = std::max(job_ranks_on_node.load(), ranks_on_own_node(**made));
    return ncclSuccess;
}

}  // namespace

extern "C" {

ncclResult_t ncclGetVersion(int *version) { return *version = NCCL_VERSION_CODE, ncclSuccess; }
const char *ncclGetLastError(ncclComm_t) { return last_fault.c_str(); }
ncclResult_t ncclGroupStart() { return group_depth++, ncclSuccess; }

ncclResult_t ncclGroupEnd() {
    if (!group_depth) return refuse(ncclInvalidUsage, "the end of a group that did not begin");
    return --group_depth ? ncclSuccess : launch_grouped();
}

const char *ncclGetErrorString(ncclResult_t error) {
    return error == ncclUnhandledCudaError ? "unhandled cuda error"
           : error == ncclInvalidUsage     ? "invalid usage"
                                           : "error";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
    *id = {};
    return snprintf(id->internal, sizeof id->internal, "nccl-%d-%.9f", getpid(), now()), ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int size, ncclUniqueId id, int rank) {
    return join(comm, id.internal, size, rank);
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int size, ncclUniqueId id, int rank, ncclConfig_t *) {
    return join(comm, id.internal, size, rank);
}

ncclResult_t ncclCommSplit(ncclComm_t parent, int color, int key, ncclComm_t *comm, ncclConfig_t *) {
    std::string name = parent->name + "-" + std::to_string(++parent->splits);
    Member *all = rendezvous(name, parent->size, parent->rank, color, key);
    if (*comm = nullptr; color == NCCL_SPLIT_NOCOLOR) return ncclSuccess;
    int size = 0, rank = 0;
    for (int other = 0; other < parent->size; other++)
        if (all[other].color == color) size++, rank += std::pair(all[other].key, other) < std::pair(key, parent->rank);
    return join(comm, name + "-color" + std::to_string(color), size, rank);
}

ncclResult_t ncclCommCount(ncclComm_t comm, int *size) { return *size = comm->size, ncclSuccess; }
ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank) { return *rank = comm->rank, ncclSuccess; }
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *error) { return *error = comm->error, ncclSuccess; }

ncclResult_t ncclCommFinalize(ncclComm_t comm) {  // waits for what was queued
    if (enter(__func__)) return ncclUnhandledCudaError;
    Lock lock(mutex);
    Stream &stream = stream_of(nullptr, comm->device);
    return submit(lock, stream, {.after = comm->last}) || drain(lock, stream, __func__) ? ncclUnhandledCudaError
                                                                                        : ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
    if (enter(__func__)) return ncclUnhandledCudaError;
    if (!comm->is_aborted.exchange(true) && comm->size > 1)
        own_usage(visible_gpus()[comm->device]).bytes -= knobs().nccl_bytes;
    return ring_bell(), ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) { return ncclCommFinalize(comm) ?: ncclCommAbort(comm); }

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t *operation, void *factor, ncclDataType_t type, ncclScalarResidence_t,
                                      ncclComm_t) {
    Lock lock(mutex);
    *operation = ncclNumOps;
    return factors[ncclNumOps] = type == ncclFloat32 ? *static_cast<float *>(host_address(factor)) : 1, ncclSuccess;
}

ncclResult_t ncclRedOpDestroy(ncclRedOp_t, ncclComm_t) { return ncclSuccess; }

ncclResult_t ncclAllReduce(const void *from, void *to, size_t count, ncclDataType_t type, ncclRedOp_t operation,
                           ncclComm_t comm, cudaStream_t stream) {
    return collective(comm, {ALL_REDUCE, count, type, operation}, from, to, stream);
}

ncclResult_t ncclReduce(const void *from, void *to, size_t count, ncclDataType_t type, ncclRedOp_t operation, int root,
                        ncclComm_t comm, cudaStream_t stream) {
    return collective(comm, {REDUCE, count, type, operation, root}, from, to, stream);
}

ncclResult_t ncclReduceScatter(const void *from, void *to, size_t count, ncclDataType_t type, ncclRedOp_t operation,
                               ncclComm_t comm, cudaStream_t stream) {
    return collective(comm, {REDUCE_SCATTER, count, type, operation}, from, to, stream);
}

ncclResult_t ncclBroadcast(const void *from, void *to, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                           cudaStream_t stream) {
    return collective(comm, {BROADCAST, count, type, 0, root}, from, to, stream);
}

ncclResult_t ncclBcast(void *buffer, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                       cudaStream_t stream) {
    return ncclBroadcast(buffer, buffer, count, type, root, comm, stream);
}

ncclResult_t ncclAllGather(const void *from, void *to, size_t count, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
    return collective(comm, {ALL_GATHER, count, type}, from, to, stream);
}

ncclResult_t ncclGather(const void *from, void *to, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                        cudaStream_t stream) {
    return collective(comm, {GATHER, count, type, 0, root}, from, to, stream);
}

ncclResult_t ncclAlltoAll(const void *from, void *to, size_t count, ncclDataType_t type, ncclComm_t comm,
                          cudaStream_t stream) {
    return collective(comm, {ALL_TO_ALL, count, type}, from, to, stream);
}

ncclResult_t ncclSend(const void *from, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
    return start_transfer({comm, stream, SEND, peer, const_cast<void *>(from), count * bytes_of(type)});
}

ncclResult_t ncclRecv(void *to, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
    return start_transfer({comm, stream, RECEIVE, peer, to, count * bytes_of(type)});
}

}  // extern "C"
