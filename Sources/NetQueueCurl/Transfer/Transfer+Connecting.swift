internal import CCurl
import Glibc
import NetQueueCore
import NetQueueSystem

/// What has happened on the way to the server.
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
}

// libcurl's questions before a request goes out, and the ways in which a transfer ends.
extension Transfer {
    private var mayStartSending: Bool {
        if attempt.sends == 0 { return true }
        guard request.method.isSafe, !request.transfer.usesFreshConnection else { return false }
        if case .streamed = framing { return false } else { return true }
    }

    private var forbiddenAddress: RequestError {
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
        let descriptor = pool.sockets.open(for: address.pointee)
        // Without IPv6, libcurl goes on to the host's other addresses.
        if descriptor == CURL_SOCKET_BAD, errno != EAFNOSUPPORT || address.pointee.family != AF_INET6 {
            attempt.stop = error(.local, SystemError("open a socket").description)
        }
        return descriptor
    }

    /// Asked on a connection that is ready, new or reused, just before the request's first byte.
    func maySend(to address: UnsafePointer<CChar>?) -> Bool {
        attempt.stop = nil
        if request.transfer.publicOnly, address.flatMap({ IPAddress(String(cString: $0)) })?.isPublic != true {
            attempt.stop = forbiddenAddress
            return false
        }
        attempt.hasConnected = true
        guard mayStartSending, !request.transfer.connectsOnly else { return false }
        attempt.sends += 1
        noteProgress()
        return true
    }

    func lookupDidFinish(with code: CURLcode) {
        attempt.lookup = .done
        let hasFailed = code == CURLE_COULDNT_RESOLVE_HOST || code == CURLE_COULDNT_RESOLVE_PROXY
        if hasFailed { end(with: error(CurlFailure(code: code))) } else { run() }
    }

    func curlDidFinish(with code: CURLcode) {
        guard case .running(let handle) = phase else { return }
        if code == CURLE_OK, head.isComplete {
            end(with: nil)
        } else if let stop = attempt.stop {
            end(with: stop)
        } else if attempt.lookup == .wanted {
            awaitLookup(releasing: handle)
        } else if request.transfer.connectsOnly, attempt.hasConnected {
            end(with: nil)
        } else if attempt.hasRefusedAddress, !attempt.hasOpenedSocket {
            end(with: forbiddenAddress)
        } else {
            end(with: error(CurlFailure(code, on: handle)))
        }
    }

    func timeOut() {
        if case .lookingUp = phase {
            end(with: error(.offline, "the DNS lookup timed out"))
        } else if attempt.sends == 0 {
            end(with: error(CurlFailure(code: CURLE_OPERATION_TIMEDOUT)))
        } else if isPaused || isBraked {
            // The wait is the caller's. The clock starts again when it ends.
            deadline = .never
        } else {
            end(with: error(.timedOut, "nothing moved for \(request.transfer.timeout.roughText)"))
        }
    }
}
