import NetQueueCore
import TestSupport
import Testing

@testable import NetQueueCurl

@Suite struct PublicAddressTests {
    @Test(arguments: [
        "0.0.0.0", "10.255.255.255", "100.64.0.0", "100.127.255.255", "127.0.0.1", "169.254.0.1", "172.16.0.0",
        "172.31.255.255", "192.0.0.9", "192.0.2.1", "192.88.99.1", "192.168.0.1", "198.19.255.255", "198.51.100.1",
        "203.0.113.1", "224.0.0.1", "240.0.0.1", "255.255.255.255", "::", "::1", "::11.0.0.1", "::ffff:10.0.0.1",
        "64:ff9b::7f00:1", "64:ff9b:1::b00:1", "100::1", "2001::1", "2001:1ff::1", "2001:db8::1", "2002:c0a8:1::1",
        "3fff::1", "5f00::1", "fc00::1", "fd12::1", "fe80::1", "fec0::1", "ff02::1",
    ])
    func specialAddressIsNotPublic(text: String) throws {
        #expect(try #require(IPAddress(text)).isPublic == false)
    }

    @Test(arguments: [
        "1.0.0.0", "9.255.255.255", "11.0.0.0", "100.63.255.255", "100.128.0.0", "172.15.255.255", "172.32.0.0",
        "192.0.1.0", "198.20.0.0", "223.255.255.255", "::ffff:11.0.0.1", "64:ff9b::b00:1", "2002:b00:1::1",
        "2001:200::1", "2a00::1",
    ])
    func neighbourIsPublic(text: String) throws {
        #expect(try #require(IPAddress(text)).isPublic)
    }

    @Test(arguments: ["127.0.0.1", "localhost", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]"])
    func loopbackIsNeverConnectedTo(host: String) async throws {
        let server = try LoopbackServer()
        let url = try RawURL("http://\(host):\(server.port)/")
        let error = try await failure { try await send(.post, url) { $0.publicOnly = true } }
        #expect(error.kind == .forbiddenAddress && !error.mayHaveBeenSent)
        #expect(server.connectionCount == 0)
    }

    @Test func openConnectionIsCheckedToo() async throws {
        let server = try LoopbackServer()
        _ = try await send(.get, server.url())
        let error = try await failure { try await send(.get, server.url()) { $0.publicOnly = true } }
        #expect(error.kind == .forbiddenAddress && !error.mayHaveBeenSent)
        #expect(server.requests.count == 1)
    }

    @Test func proxyIsNoWayAround() async throws {
        let server = try LoopbackServer()
        let error = try await failure {
            try await send(.get, server.url()) { ($0.publicOnly, $0.proxy) = (true, server.url().description) }
        }
        #expect(error.kind == .forbiddenAddress)
        #expect(server.connectionCount == 0)
    }
}
