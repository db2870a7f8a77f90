import Glibc
import NetQueueCore
import NetQueueSystem
import Synchronization

/// A bound, listening socket. Clients wait in its backlog until an ``HTTPServer`` starts on it.
package final class ListeningSocket: Sendable {
    /// Who may open a Unix socket.
    package enum Access: Sendable {
        /// Mode 0600.
        case owner
        /// Mode 0660, in this group if there is one.
        case group(String)

        /// The group `netqueue` for root, and the owner alone for anyone else.
        package static var standard: Access { geteuid() == 0 ? .group("netqueue") : .owner }
    }

    let descriptor: Int32
    /// Where it listens, with the port that was chosen if 0 was asked for.
    package let address: ListenAddress
    /// The inode of the socket file that this created. Closing removes the file only if it is still that one.
    private let socketFileInode: ino_t?
    private let isClosed = Atomic(false)

    /// Starts listening. A socket's folder is made if it is missing, and a socket left by a crash is replaced.
    package init(_ address: ListenAddress, access: Access = .standard) throws {
        try address.validate()
        if case .unix(let path) = address { try Self.preparePath(path, for: access) }
        let descriptor = try Self.makeSocket(for: address)
        do {
            var isOn: Int32 = 1
            setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &isOn, socklen_t(MemoryLayout<Int32>.size))
            try systemCall("listen on \(address)") { address.withSocketAddress { bind(descriptor, $0, $1) } }
            // Nobody can connect before listen(2), so setting the permissions here leaves no window.
            if case .unix(let path) = address { try Self.setPermissions(path, to: access) }
            try systemCall("listen on \(address)") { listen(descriptor, SOMAXCONN) }
        } catch {
            Glibc.close(descriptor)
            throw error
        }
        self.descriptor = descriptor
        self.address = if case .loopback = address { Self.boundAddress(of: descriptor) ?? address } else { address }
        socketFileInode = if case .unix(let path) = address { Self.status(of: path)?.st_ino } else { nil }
    }

    /// Takes over a socket that is already listening, as one from systemd is. Its file is never removed.
    package init(inheriting descriptor: Int32) throws {
        guard let address = Self.boundAddress(of: descriptor) else {
            throw InputError("the socket that systemd passed is neither a Unix socket with a path nor on loopback")
        }
        try systemCall("use the socket that systemd passed") { fcntl(descriptor, F_SETFL, O_NONBLOCK) }
        self.descriptor = descriptor
        self.address = address
        socketFileInode = nil
    }

    deinit { close() }

    func close() {
        guard !isClosed.exchange(true, ordering: .relaxed) else { return }
        if case .unix(let path) = address, let socketFileInode, Self.status(of: path)?.st_ino == socketFileInode {
            unlink(path)
        }
        Glibc.close(descriptor)
    }

    private static func makeSocket(for address: ListenAddress) throws(SystemError) -> Int32 {
        let family = address.withSocketAddress { address, _ in Int32(address.pointee.sa_family) }
        return try systemCall("make a socket for \(address)") { socket(family, SocketType.stream, 0) }
    }

    /// Creates the socket's folder, and removes a stale socket file, which is one that refuses connections.
    private static func preparePath(_ path: String, for access: Access) throws {
        let folder = Files.folder(of: path)
        if case .group = access, !Files.exists(folder) {
            try Files.createFolder(folder, mode: 0o755)
            try systemCall("set the mode of \(folder)") { chmod(folder, 0o755) }
        }
        try Files.createFolder(folder)
        guard let existing = status(of: path) else { return }
        guard existing.st_mode & S_IFMT == S_IFSOCK else {
            throw InputError("cannot listen on \(path.printable): it exists and is not a socket; choose another path")
        }
        let address = ListenAddress.unix(path: path)
        let probe = try makeSocket(for: address)
        defer { Glibc.close(probe) }
        switch address.withSocketAddress({ connect(probe, $0, $1) == 0 ? 0 : errno }) {
        case ECONNREFUSED, ENOENT: try Files.remove(path)
        case 0, EAGAIN:
            throw InputError("cannot listen on \(path.printable): another process is already listening there")
        case let code: throw SystemError("listen on \(path)", code: code)
        }
    }

    private static func setPermissions(_ path: String, to access: Access) throws(SystemError) {
        var mode: mode_t = 0o600
        if case .group(let name) = access {
            mode = 0o660
            if let group = getgrnam(name)?.pointee.gr_gid, group != status(of: path)?.st_gid {
                try systemCall("give \(path) to the group \(name)") { chown(path, uid_t.max, group) }
            }
        }
        try systemCall("set the mode of \(path)") { chmod(path, mode) }
    }

    private static func status(of path: String) -> stat? {
        var status = stat()
        return lstat(path, &status) == 0 ? status : nil
    }

    /// The address that a socket is bound to. Nil if other machines could reach it, or if it is in the abstract
    /// namespace, which has no permissions.
    private static func boundAddress(of descriptor: Int32) -> ListenAddress? {
        var storage = sockaddr_storage()
        // getsockname(2) fills in whichever type of address the socket has.
        return withUnsafeMutableBytes(of: &storage) { bytes in
            var size = socklen_t(bytes.count)
            guard getsockname(descriptor, bytes.baseAddress?.assumingMemoryBound(to: sockaddr.self), &size) == 0
            else { return nil }
            let port = Int(bytes[2]) << 8 | Int(bytes[3])
            switch Int32(bytes.load(as: sa_family_t.self)) {
            case AF_UNIX where bytes[2] != 0:
                return .unix(path: String(decoding: bytes[2...].prefix { $0 != 0 }, as: UTF8.self))
            case AF_INET where bytes[4] == 127:
                return .loopback(host: bytes[4..<8].map { "\($0)" }.joined(separator: "."), port: port)
            case AF_INET6 where bytes[8..<23].allSatisfy { $0 == 0 } && bytes[23] == 1:
                return .loopback(host: "[::1]", port: port)
            default:
                return nil
            }
        }
    }
}

/// Where a server listens: a Unix socket or a loopback port. A server trusts its clients, so they must be local.
package enum ListenAddress: Hashable, Sendable, CustomStringConvertible {
    case unix(path: String)
    /// The host is a loopback address in its canonical form, with brackets if it is IPv6. Port 0 takes any free one.
    case loopback(host: String, port: Int)

    /// The size of `sun_path`, less its terminator.
    static let maxPathLength = 107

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
            throw InputError("\(text.quoted) is not on loopback, and the daemon trusts whoever reaches it; \(example)")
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
        guard path.utf8.count <= Self.maxPathLength else {
            throw InputError(
                "the socket's path \(path.printable) is too long: it has \(path.utf8.count) bytes, and Linux allows "
                    + "\(Self.maxPathLength); choose a shorter one")
        }
    }

    /// Calls `body` with the address as the `sockaddr` pointer that bind(2) and connect(2) take.
    func withSocketAddress<Value>(_ body: (UnsafePointer<sockaddr>, socklen_t) -> Value) -> Value {
        func call<Address>(_ address: Address) -> Value {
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
            withUnsafeMutableBytes(of: &address.sun_path) { $0.copyBytes(from: path.utf8.prefix(Self.maxPathLength)) }
            return call(address)
        case .loopback("[::1]", let port):
            var address = sockaddr_in6()
            address.sin6_family = sa_family_t(AF_INET6)
            address.sin6_port = UInt16(clamping: port).bigEndian
            address.sin6_addr = in6addr_loopback
            return call(address)
        case .loopback(let host, let port):
            var address = sockaddr_in()
            address.sin_family = sa_family_t(AF_INET)
            address.sin_port = UInt16(clamping: port).bigEndian
            address.sin_addr.s_addr = inet_addr(host)
            return call(address)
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

/// Non-blocking, close-on-exec types for socket(2). They are numbers because Swift cannot see the `SOCK_` constants
/// once another C module has included their header.
package enum SocketType {
    package static let stream = 1 | O_NONBLOCK | O_CLOEXEC
    package static let raw = 3 | O_NONBLOCK | O_CLOEXEC
}
