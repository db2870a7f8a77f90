internal import CCurl
import Glibc
import NetQueueCore
import NetQueueSystem

/// What has happened on the way to the server, since the request was last handed to libcurl afresh.
struct Attempt {
    enum Lookup {
        case notAsked
        case wanted
        case done
    }

    var lookup = Lookup.notAsked
    /// How many times the request has started to go out. libcurl sends again when a reused connection closes.
    var sends = 0
    var hasRefusedAddress = false
    var hasOpenedSocket = false
    /// Whether a transfer that only connects has done so.
    var hasConnected = false
    /// Why a callback stopped the transfer.
    var stop: RequestError?
    /// Covers the current connection only.
    var trace = CurlTrace()
    var isConnectionNew = false
    /// The port at our end of the connection that carries the request.
    var localPort = Int32(0)
    /// Whether libcurl chose an idle connection that had already been closed.
    var wasConnectionStale = false
    var hasWriteFailed = false
    var lastProgress = Tick(0)
    /// The most of the request's body that the peer is known to have acknowledged.
    var acknowledged = Int.min
}

// libcurl's questions before a request goes out.
extension Transfer {
    private var mayStartSending: Bool {
        if attempt.sends == 0 { return true }
        // After a refusal the transfer sends again by itself, since libcurl cannot start a streamed body over.
        guard history.refusal == nil else { return false }
        return request.method.isSafe && !request.transfer.usesFreshConnection && !framing.isStreamed
    }

    /// Whether a proxy reads the request itself. Otherwise there is none, or it only passes bytes through a tunnel.
    var isReadByProxy: Bool { proxy?.speaksHTTP == true && !request.url.origin.isSecure }

    /// Whom the connection is shared by: a proxy that reads requests takes those for any server.
    var peer: Origin { (isReadByProxy ? proxy?.origin : nil) ?? request.url.origin }

    var socket: Int32? { pool?.sockets.descriptor(to: peer, localPort: attempt.localPort) }

    /// Sending on a connection that is already closed would leave a doubt where there is none.
    private var isConnectionStale: Bool {
        guard !CurlLibrary.checksEveryReusedConnection, attempt.sends == 0, !attempt.isConnectionNew else {
            return false
        }
        return socket.map(nq_is_connected) == false
    }

    var forbiddenAddress: RequestError {
        error(.forbiddenAddress, "the server's address is not public, and this request may only go to public ones")
    }

    /// Asked when the DNS cache has no answer. Saying no sends the transfer to wait in ``HostLookups``.
    func mayLookUpHost() -> Bool {
        guard attempt.sends == 0, attempt.lookup == .notAsked else { return mayStartSending }
        let host = request.url.origin.host
        if settings.isDirect, host.hasPrefix("[") || IPAddress(host) != nil { return true }
        attempt.lookup = .wanted
        return false
    }

    func openSocket(to address: UnsafeMutablePointer<curl_sockaddr>) -> Int32? {
        guard mayStartSending, let pool else { return nil }
        // An IPv6 address runs past the end of the field, so it is read in place.
        let field = UnsafeRawPointer(address) + (MemoryLayout<curl_sockaddr>.offset(of: \.addr) ?? 0)
        if request.transfer.publicOnly, IPAddress(socketAddress: field)?.isPublic != true {
            attempt.hasRefusedAddress = true
            return nil
        }
        attempt.hasOpenedSocket = true
        attempt.isConnectionNew = true
        attempt.trace = CurlTrace()
        history.record(.connecting)
        let descriptor = pool.sockets.open(for: address.pointee, to: peer)
        // Without IPv6, libcurl goes on to the host's other addresses.
        if descriptor == CURL_SOCKET_BAD, errno != EAFNOSUPPORT || address.pointee.family != AF_INET6 {
            attempt.stop = error(.local, SystemError("open a socket").description)
        }
        return descriptor
    }

    /// Asked on a connection that is ready, new or reused, just before the request's first byte.
    func maySend(to address: UnsafePointer<CChar>?, from localPort: Int32) -> Bool {
        attempt.stop = nil
        if request.transfer.publicOnly, address.flatMap({ IPAddress(String(cString: $0)) })?.isPublic != true {
            attempt.stop = forbiddenAddress
            return false
        }
        attempt.hasConnected = true
        guard mayStartSending, !request.transfer.connectsOnly else { return false }
        attempt.localPort = localPort
        if isConnectionStale, case .running(let handle) = phase {
            attempt.wasConnectionStale = true
            // Otherwise libcurl would keep an HTTP/2 connection, and choose it again.
            nq_set_long(handle.pointer, CURLOPT_FORBID_REUSE, 1)
            return false
        }
        // What libcurl said so far was about the idle connections that it looked through.
        if !exchange(&attempt.isConnectionNew, with: false) { attempt.trace = CurlTrace() }
        attempt.sends += 1
        history.record(.sendStarted)
        noteProgress()
        return true
    }
}
