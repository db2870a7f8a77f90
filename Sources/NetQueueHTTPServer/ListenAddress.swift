import Glibc
import NetQueueCore

/// Where a server listens. It trusts its callers, so only this machine may reach it.
package enum ListenAddress: Hashable, Sendable, CustomStringConvertible {
    case unix(path: String)
    /// The host is a loopback address in its canonical form, with brackets if it is IPv6. Port 0 takes any free one.
    case loopback(host: String, port: Int)

    /// The size of `sun_path`, less its terminator.
    static let longestPath = 107

    /// Reads "127.0.0.1:8080", "[::1]:8080", "localhost:8080", or a path, which is anything with a slash.
    package init(parsing text: String) throws(InputError) {
        let example = "write a loopback address and a port, as in 127.0.0.1:8080, or a Unix socket's path"
        if text.utf8.contains(UInt8(ascii: "/")), !text.lowercased().hasPrefix("http") || text.cut(at: ":") == nil {
            self = .unix(path: text)
            return
        }
        guard let colon = text.utf8.lastIndex(of: UInt8(ascii: ":")),
            let port = Int(digits: text.utf8[colon...].dropFirst()), (1...65535).contains(port)
        else { throw InputError("\(text.quoted) is not an address; \(example)") }
        guard let host = Self.loopbackHost(String(decoding: text.utf8[..<colon], as: UTF8.self)) else {
            throw InputError("\(text.quoted) is not on loopback, and a gateway trusts whoever reaches it; \(example)")
        }
        self = .loopback(host: host, port: port)
    }

    package var description: String {
        switch self {
        case .unix(let path): path
        case .loopback(let host, let port): "\(host):\(port)"
        }
    }

    /// Throws if this is a path that the kernel cannot give to a socket.
    package func validate() throws(InputError) {
        guard case .unix(let path) = self else { return }
        guard !path.isEmpty, !path.utf8.contains(0) else { throw InputError("\(path.quoted) is not a socket's path") }
        guard path.utf8.count <= Self.longestPath else {
            throw InputError(
                "the socket's path \(path.printable) is too long: it has \(path.utf8.count) bytes, and Linux allows "
                    + "\(Self.longestPath); choose a shorter one")
        }
    }

    /// Lends the address in the form that bind(2) and connect(2) take, which is a pointer to one of several types.
    func withSocketAddress<Value>(_ body: (UnsafePointer<sockaddr>, socklen_t) -> Value) -> Value {
        func lend<Address>(_ address: Address) -> Value {
            withUnsafePointer(to: address) { pointer in
                pointer.withMemoryRebound(to: sockaddr.self, capacity: 1) {
                    body($0, socklen_t(MemoryLayout<Address>.size))
                }
            }
        }
        switch self {
        case .unix(let path):
            var address = sockaddr_un()
            address.sun_family = sa_family_t(AF_UNIX)
            withUnsafeMutableBytes(of: &address.sun_path) { $0.copyBytes(from: path.utf8.prefix(Self.longestPath)) }
            return lend(address)
        case .loopback("[::1]", let port):
            var address = sockaddr_in6()
            address.sin6_family = sa_family_t(AF_INET6)
            address.sin6_port = UInt16(clamping: port).bigEndian
            address.sin6_addr = in6addr_loopback
            return lend(address)
        case .loopback(let host, let port):
            var address = sockaddr_in()
            address.sin_family = sa_family_t(AF_INET)
            address.sin_port = UInt16(clamping: port).bigEndian
            address.sin_addr.s_addr = inet_addr(host)
            return lend(address)
        }
    }

    private static func loopbackHost(_ host: String) -> String? {
        if host.equalsIgnoringCase("localhost") { return "127.0.0.1" }
        if host == "[::1]" { return host }
        var address = in_addr()
        guard !host.utf8.contains(0), inet_pton(AF_INET, host, &address) == 1 else { return nil }
        return UInt32(bigEndian: address.s_addr) >> 24 == 127 ? host : nil
    }
}
