import FoundationEssentials
import Glibc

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
        let program = try FileManager.default.destinationOfSymbolicLink(atPath: "/proc/self/exe")
        let command = wrapper + [program, "--testing-library", "swift-testing", "--filter", filter]
        var environment = environment
        for name in ["PATH", "LD_LIBRARY_PATH", "ASAN_OPTIONS", "TSAN_OPTIONS"] { environment[name] = variable(name) }

        let (status, log) = try await Program.run(command, environment: environment)
        let hasPassed = log.split(separator: "\n").contains { line in
            line.contains("Test ") && line.contains(" passed") && !line.contains("Test run")
        }
        guard status == 0, hasPassed
        else { throw Failure(description: "\(filter) ended with status \(status) in a child process:\n\(log)") }
    }
}
