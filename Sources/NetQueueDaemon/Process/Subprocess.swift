internal import CLinux
import FoundationEssentials
import Glibc
import NetQueueCore
import NetQueueSystem
import Synchronization

/// Runs the `[notify]` program for the notifier, without a shell. Foundation's `Process` would link ICU.
enum Subprocess {
    /// Why a program did not succeed. It leaves out the arguments, which may hold a secret.
    struct Failure: Error, Equatable, CustomStringConvertible {
        let description: String
    }

    /// Prefixes of systemd's variables, which are meant for the daemon and are not passed to the child.
    private static let privateVariables = ["NOTIFY_SOCKET", "LISTEN_", "WATCHDOG_", "JOURNAL_STREAM"]

    /// Runs a program with `input` on its standard input, and throws unless it exits with status 0.
    ///
    /// At the time limit, or if the task is cancelled, it is killed together with whatever it started.
    static func run(_ command: [String], input: Data, timeLimit: Duration) async throws {
        let isCancelled = Atomic(false)
        try await withTaskCancellationHandler {
            try await BlockingExecutor(name: "netqueue-child").run {
                try supervise(command, input: input, timeLimit: timeLimit) { isCancelled.load(ordering: .relaxed) }
            }
        } onCancel: {
            isCancelled.store(true, ordering: .relaxed)
        }
    }

    private static func supervise(_ command: [String], input: Data, timeLimit: Duration, isCancelled: () -> Bool) throws
    {
        guard let program = command.first?.printable else { throw Failure(description: "there is no program to run") }
        let source = try makeMemoryFile(holding: input)
        defer { close(source) }
        var ends: [Int32] = [-1, -1]
        try systemCall("make a pipe") { nq_pipe(&ends) }
        defer { for end in ends { close(end) } }
        let child = try spawn(command, input: source, errors: ends[1])

        let deadline = ContinuousClock.now + timeLimit
        var errorOutput: [UInt8] = []
        var status: Int32 = 0
        while try systemCall("wait for \(program)", { waitpid(child, &status, WNOHANG) }) == 0 {
            let wasCancelled = isCancelled()
            if wasCancelled || ContinuousClock.now >= deadline {
                kill(-child, SIGKILL)
                try systemCall("wait for \(program)") { waitpid(child, &status, 0) }
                if wasCancelled { throw CancellationError() }
                throw Failure(description: "\(program) was killed after the limit of \(timeLimit.exactText)")
            }
            collect(from: ends[0], into: &errorOutput, waiting: 20)
        }
        guard status != 0 else { return }
        collect(from: ends[0], into: &errorOutput, waiting: 0)
        let ending = status & 0x7F == 0 ? "exited with status \(status >> 8)" : "was ended by signal \(status & 0x7F)"
        let lastLine = errorOutput.trimmed.split(separator: UInt8(ascii: "\n")).last
        let saying = lastLine.map { ", saying \(String(decoding: $0, as: UTF8.self).quoted)" } ?? ""
        throw Failure(description: "\(program) \(ending)\(saying)")
    }

    /// Waits up to some milliseconds for output on a pipe, and keeps only the last 1 KiB in `tail`.
    private static func collect(from pipe: Int32, into tail: inout [UInt8], waiting milliseconds: Int32) {
        var query = pollfd(fd: pipe, events: Int16(POLLIN), revents: 0)
        guard poll(&query, 1, milliseconds) > 0 else { return }
        var buffer = [UInt8](repeating: 0, count: 64 << 10)
        let count = read(pipe, &buffer, buffer.count)
        tail = Array((tail + buffer.prefix(max(0, count))).suffix(1024))
    }

    /// Makes the child's standard input. Unlike a pipe, a memory file cannot block if the child does not read it.
    private static func makeMemoryFile(holding data: Data) throws(SystemError) -> Int32 {
        let descriptor = try systemCall("make a file in memory") { nq_memory_file() }
        guard data.isEmpty || pwrite(descriptor, [UInt8](data), data.count, 0) == data.count else {
            close(descriptor)
            throw SystemError("fill a file in memory", code: ENOMEM)
        }
        return descriptor
    }

    /// Starts the program in its own process group, with only the standard descriptors and default signal handling.
    private static func spawn(_ command: [String], input: Int32, errors: Int32) throws(SystemError) -> pid_t {
        var actions = posix_spawn_file_actions_t()
        posix_spawn_file_actions_init(&actions)
        defer { posix_spawn_file_actions_destroy(&actions) }
        posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO)
        posix_spawn_file_actions_adddup2(&actions, errors, STDERR_FILENO)
        posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0)
        posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1)

        var attributes = posix_spawnattr_t()
        posix_spawnattr_init(&attributes)
        defer { posix_spawnattr_destroy(&attributes) }
        var signals = sigset_t()
        posix_spawnattr_setsigmask(&attributes, &signals)
        sigfillset(&signals)
        posix_spawnattr_setsigdefault(&attributes, &signals)
        posix_spawnattr_setflags(
            &attributes, Int16(POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF))

        // posix_spawn takes arrays of C strings that end with a null pointer.
        let arguments = command.map { strdup($0) }
        let variables = ProcessInfo.processInfo.environment
            .filter { variable in !privateVariables.contains(where: variable.key.hasPrefix) }
            .map { strdup("\($0.key)=\($0.value)") }
        defer { for text in arguments + variables { free(text) } }
        var child: pid_t = 0
        let code = posix_spawnp(&child, command[0], &actions, &attributes, arguments + [nil], variables + [nil])
        guard code == 0 else { throw SystemError("run \(command[0].printable)", code: code) }
        return child
    }
}
