import FoundationEssentials
import NetQueueSystem
import TestSupport
import Testing

@testable import NetQueueDaemon

@Suite struct SubprocessTests {
    private let folder: TemporaryFolder
    private let ample = Duration.seconds(60)

    init() throws { folder = try TemporaryFolder() }

    @Test func aProgramGetsItsInputAndItsArgumentsUntouched() async throws {
        let input = SecureRandom.bytes(1 << 20)
        let path = folder["a b;$(c)"]
        try await Subprocess.run(["tee", path], input: input, timeLimit: ample)
        let isIntact = try Files.read(path) == input
        #expect(isIntact)
    }

    @Test func aProgramNeedNotReadItsInput() async throws {
        await #expect(throws: Never.self) {
            try await Subprocess.run(["true"], input: Data(count: 1 << 20), timeLimit: ample)
        }
    }

    @Test(arguments: [
        ("echo first >&2; echo last >&2; exit 3", "sh exited with status 3, saying \"last\""),
        ("kill -TERM $$", "sh was ended by signal 15"), ("kill -PIPE $$", "sh was ended by signal 13"),
    ])
    func aFailureSaysHowItEnded(script: String, message: String) async {
        await #expect(throws: Subprocess.Failure(description: message)) {
            try await Subprocess.run(["sh", "-c", script], input: Data(), timeLimit: ample)
        }
    }

    @Test func aMissingProgramIsNamed() async {
        let error = await #expect(throws: SystemError.self) {
            try await Subprocess.run([folder["absent"]], input: Data(), timeLimit: ample)
        }
        #expect(error?.description == "cannot run \(folder["absent"]): No such file or directory")
    }

    @Test func aProgramIsKilledAtItsLimit() async {
        await #expect(throws: Subprocess.Failure(description: "sleep was killed after the limit of 10ms")) {
            try await Subprocess.run(["sleep", "600"], input: Data(), timeLimit: .milliseconds(10))
        }
    }

    @Test func cancellingKillsWhatTheProgramStarted() async throws {
        let note = folder["pid"]
        let command = ["sh", "-c", "sleep 600 & printf $! > \"$0.new\"; mv \"$0.new\" \"$0\"; wait", note]
        let task = Task { try await Subprocess.run(command, input: Data(), timeLimit: .seconds(600)) }
        try await eventually { Files.exists(note) }
        let process = String(decoding: try #require(try Files.read(note)), as: UTF8.self)
        task.cancel()
        await #expect(throws: CancellationError.self) { try await task.value }
        try await eventually { (try? Files.read("/proc/\(process)/cmdline"))?.isEmpty ?? true }
    }
}
