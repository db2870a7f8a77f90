import Glibc
import NetQueueCore
import NetQueueSystem
import Synchronization

/// A listening socket. Clients that connect wait in its backlog until a server takes it.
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
    /// The file that this made, and so must remove. By then another may have taken its name.
    private let ownFile: ino_t?
    private let isClosed = Atomic(false)

    /// Starts listening. A socket's folder is made if it is missing, and a socket left by a crash is replaced.
    package init(_ address: ListenAddress, access: Access = .standard) throws {
        try address.validate()
        if case .unix(let path) = address { try Self.prepare(path, for: access) }
        let descriptor = try Self.makeSocket(for: address)
        do {
            var isOn: Int32 = 1
            setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &isOn, socklen_t(MemoryLayout<Int32>.size))
            try systemCall("listen on \(address)") { address.withSocketAddress { bind(descriptor, $0, $1) } }
            // Nobody can connect before listen(2), so the file is never open to the wrong people.
            if case .unix(let path) = address { try Self.restrict(path, to: access) }
            try systemCall("listen on \(address)") { listen(descriptor, SOMAXCONN) }
        } catch {
            Glibc.close(descriptor)
            throw error
        }
        self.descriptor = descriptor
        switch address {
        case .unix(let path):
            self.address = address
            ownFile = Self.status(of: path)?.st_ino
        case .loopback:
            self.address = Self.boundAddress(of: descriptor) ?? address
            ownFile = nil
        }
    }

    /// Takes over a socket that is already listening, as one from systemd is. Its file is never removed.
    package init(inheriting descriptor: Int32) throws {
        guard let address = Self.boundAddress(of: descriptor) else {
            throw InputError("the socket that systemd passed is neither a Unix socket with a path nor on loopback")
        }
        try systemCall("use the socket that systemd passed") { fcntl(descriptor, F_SETFL, O_NONBLOCK) }
        self.descriptor = descriptor
        self.address = address
        ownFile = nil
    }

    deinit { close() }

    func close() {
        guard !isClosed.exchange(true, ordering: .relaxed) else { return }
        if case .unix(let path) = address, let ownFile, Self.status(of: path)?.st_ino == ownFile { unlink(path) }
        Glibc.close(descriptor)
    }

    private static func makeSocket(for address: ListenAddress) throws(SystemError) -> Int32 {
        let family = address.withSocketAddress { address, _ in Int32(address.pointee.sa_family) }
        return try systemCall("make a socket for \(address)") { socket(family, SocketType.stream, 0) }
    }

    private static func prepare(_ path: String, for access: Access) throws {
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

    private static func restrict(_ path: String, to access: Access) throws(SystemError) {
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

    /// Nil for an address that others could reach, or one in the abstract namespace, which has no permissions.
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
