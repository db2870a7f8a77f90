import FoundationEssentials
import Glibc
import NetQueueSystem

/// Runs tests of this same test program in another process, for what only separate processes can show.
package enum ChildTest {
    package struct Failure: Error, CustomStringConvertible {
        package let description: String
    }

    /// A variable that a parent test passed on. A test that is only meant for a child is enabled by it.
    package static func variable(_ name: String) -> String? { getenv(name).map { String(cString: $0) } }

    /// Runs the tests that match `filter`, with `environment` alone, and throws unless some ran and all passed.
    ///
    /// `wrapper` is a command that takes the test program's command as its last arguments.
    package static func run(_ filter: String, environment: [String: String], wrapper: [String] = []) async throws {
        let folder = try TemporaryFolder()
        let program = try FileManager.default.destinationOfSymbolicLink(atPath: "/proc/self/exe")
        let command = wrapper + [program, "--testing-library", "swift-testing", "--filter", filter]
        var environment = environment
        for name in ["PATH", "LD_LIBRARY_PATH", "ASAN_OPTIONS", "TSAN_OPTIONS"] { environment[name] = variable(name) }
        let settings = environment.map { "\($0)=\($1)" }

        let status = try await BlockingExecutor(name: "child-test").run {
            try wait(for: command, environment: settings, log: folder["log"])
        }
        let log = String(decoding: try Files.read(folder["log"]) ?? Data(), as: UTF8.self)
        let hasPassed = log.split(separator: "\n").contains { line in
            line.contains("Test ") && line.contains(" passed") && !line.contains("Test run")
        }
        guard status == 0, hasPassed
        else { throw Failure(description: "\(filter) ended with status \(status) in a child process:\n\(log)") }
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
