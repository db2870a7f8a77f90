import FoundationEssentials
import Glibc
import NetQueueSystem

@testable import NetQueuePostgres

/// One server for all the tests here. It stops when this process exits, since that closes the script's input.
enum ThrowawayServer {
    private static let url = Result { try start() }

    /// The URL of a new, empty database.
    static func makeDatabase() throws -> String {
        let server = try url.get()
        let name = "test_" + SecureRandom.bytes(6).hex
        let connection = try PostgresConnection(to: PostgresDatabase(url: server + "/postgres"))
        _ = try connection.run([Statement(stringLiteral: "CREATE DATABASE \(name)")])
        return "\(server)/\(name)"
    }

    private static func start() throws -> String {
        let script = Files.folder(of: #filePath) + "/../../scripts/throwaway-postgres.sh"
        var ends: [Int32] = [0, 0]
        try systemCall("make a socket pair") {
            socketpair(AF_UNIX, Int32(SOCK_STREAM.rawValue | SOCK_CLOEXEC.rawValue), 0, &ends)
        }
        var actions = posix_spawn_file_actions_t()
        posix_spawn_file_actions_init(&actions)
        defer { posix_spawn_file_actions_destroy(&actions) }
        for descriptor: Int32 in [0, 1] { posix_spawn_file_actions_adddup2(&actions, ends[1], descriptor) }
        // The child would inherit this thread's mask, which blocks every signal.
        var attributes = posix_spawnattr_t()
        var none = sigset_t()
        posix_spawnattr_init(&attributes)
        defer { posix_spawnattr_destroy(&attributes) }
        posix_spawnattr_setsigmask(&attributes, &none)
        posix_spawnattr_setflags(&attributes, Int16(POSIX_SPAWN_SETSIGMASK))

        let arguments = [script, "/tmp", "fsync=off"].map { (word: String) in strdup(word) } + [nil]
        let environment = [strdup("PATH=/usr/bin:/bin"), nil]
        defer { for text in arguments + environment { free(text) } }
        let code = posix_spawn(nil, script, &actions, &attributes, arguments, environment)
        close(ends[1])
        guard code == 0 else { throw SystemError("run \(script)", code: code) }

        var line: [UInt8] = []
        var byte: UInt8 = 0
        while try systemCall("hear from \(script)", { read(ends[0], &byte, 1) }) == 1 {
            if byte == UInt8(ascii: "\n") { return String(decoding: line, as: UTF8.self) }
            line.append(byte)
        }
        throw SystemError("start PostgreSQL", code: ECHILD)
    }
}

extension PostgresJobStore {
    /// Opens the store as a new daemon would.
    static func open(_ url: String) throws -> PostgresJobStore {
        try PostgresJobStore(PostgresDatabase(url: url), lease: .seconds(60))
    }
}
