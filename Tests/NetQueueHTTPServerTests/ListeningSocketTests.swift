import FoundationEssentials
import Glibc
import NetQueueCore
import NetQueueSystem
import TestSupport
import Testing

@testable import NetQueueHTTPServer

@Suite struct ListeningSocketTests {
    private let folder: TemporaryFolder

    init() throws { folder = try TemporaryFolder() }

    private func mode(of path: String) -> mode_t {
        var status = stat()
        stat(path, &status)
        return status.st_mode & 0o777
    }

    @Test func aSocketIsPrivateAndIsRemovedWithItsListener() throws {
        let listener = try ListeningSocket(.unix(path: folder["new/s"]), access: .owner)
        #expect(mode(of: folder["new/s"]) == 0o600 && mode(of: folder["new"]) == 0o700)
        listener.close()
        #expect(!Files.exists(folder["new/s"]))
    }

    @Test func aGroupsSocketCanBeReachedByTheGroup() throws {
        let listener = try ListeningSocket(.unix(path: folder["new/s"]), access: .group("no-such-group"))
        #expect(mode(of: folder["new/s"]) == 0o660 && mode(of: folder["new"]) == 0o755)
        listener.close()
    }

    @Test func onlyAStaleSocketIsReplaced() throws {
        let address = ListenAddress.unix(path: folder["s"])
        let first = try ListeningSocket(address, access: .owner)
        let clash = #expect(throws: InputError.self) { try ListeningSocket(address, access: .owner) }
        #expect(clash?.description.contains("already listening") == true)

        try Files.move(folder["s"], to: folder["stale"])
        first.close()
        let second = try ListeningSocket(.unix(path: folder["stale"]), access: .owner)
        _ = try RawClient(second.address)
        second.close()

        try Files.replace(folder["s"], with: Data("precious".utf8))
        #expect(throws: InputError.self) { try ListeningSocket(address, access: .owner) }
        #expect(try Files.read(folder["s"]) == Data("precious".utf8))
    }

    @Test func anInheritedSocketKeepsItsFile() throws {
        let original = try ListeningSocket(.unix(path: folder["s"]), access: .owner)
        let inherited = try ListeningSocket(inheriting: dup(original.descriptor))
        #expect(inherited.address == original.address)
        inherited.close()
        _ = try RawClient(original.address)
        original.close()
    }

    @Test func aLongPathIsReportedWithItsLimit() {
        let error = #expect(throws: InputError.self) {
            try ListeningSocket(.unix(path: folder[String(repeating: "x", count: 99)]))
        }
        #expect(error?.description.contains("Linux allows 107") == true)
    }

    @Test(arguments: [
        ("127.0.0.1:80", "127.0.0.1:80"), ("LocalHost:1", "127.0.0.1:1"), ("[::1]:65535", "[::1]:65535"),
        ("127.9.9.9:80", "127.9.9.9:80"), ("./a.sock", "./a.sock"), ("0.0.0.0:80", nil), ("[::]:80", nil), (":80", nil),
        ("192.0.2.1:80", nil), ("127.0.0.1.example:80", nil), ("127.0.0.1:0", nil), ("127.0.0.1:65536", nil),
        ("8080", nil), ("http://127.0.0.1:80", nil), ("http://127.0.0.1:80/", nil),
    ])
    func onlyLocalAddressesAreRead(text: String, expected: String?) {
        #expect((try? ListenAddress(parsing: text))?.description == expected)
    }
}
