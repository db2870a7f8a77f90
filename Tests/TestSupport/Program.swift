import FoundationEssentials
import Glibc
import NetQueueSystem

/// Runs other programs.
enum Program {
    /// Returns the program's wait status, and all that it wrote.
    static func run(_ command: [String], environment: [String: String]) async throws -> (status: Int32, log: String) {
        let folder = try TemporaryFolder()
        let status = try await BlockingExecutor(name: "child-test").run {
            try wait(for: command, environment: environment.map { "\($0)=\($1)" }, log: folder["log"])
        }
        return (status, String(decoding: try Files.read(folder["log"]) ?? Data(), as: UTF8.self))
    }

    private static func wait(for command: [String], environment: [String], log: String) throws -> Int32 {
        var actions = posix_spawn_file_actions_t()
        posix_spawn_file_actions_init(&actions)
        defer { posix_spawn_file_actions_destroy(&actions) }
        posix_spawn_file_actions_addopen(&actions, 1, log, O_WRONLY | O_CREAT | O_APPEND, 0o600)
        posix_spawn_file_actions_adddup2(&actions, 1, 2)

        // The child would inherit this thread's mask, which blocks every signal.
        var attributes = posix_spawnattr_t()
        var none = sigset_t()
        posix_spawnattr_init(&attributes)
        defer { posix_spawnattr_destroy(&attributes) }
        posix_spawnattr_setsigmask(&attributes, &none)
        posix_spawnattr_setflags(&attributes, Int16(POSIX_SPAWN_SETSIGMASK))

        let arguments = command.map { strdup($0) }
        let variables = environment.map { strdup($0) }
        defer { for string in arguments + variables { free(string) } }
        var process = pid_t()
        let code = posix_spawnp(&process, command[0], &actions, &attributes, arguments + [nil], variables + [nil])
        guard code == 0 else { throw SystemError("run \(command[0])", code: code) }
        var status: Int32 = 0
        try systemCall("wait for \(command[0])") { waitpid(process, &status, 0) }
        return status
    }
}
