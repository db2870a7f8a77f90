internal import CCurl
import Glibc
import NetQueueCore

// libcurl's debug callback, which is where the proofs that a server did not act come from.
extension Transfer {
    private static let mostUnread = 256 << 10

    /// Plain HTTP with a small body and a known route has nothing to learn, and is spared the cost.
    var needsTrace: Bool { request.url.origin.isSecure || settings.proxy == nil || framing.isStreamed }

    func receiveTrace(_ bytes: UnsafeRawBufferPointer, of type: curl_infotype) {
        switch type {
        case CURLINFO_TEXT:
            guard let line = CurlTrace.Line(bytes) else { return }
            attempt.trace.note(line)
            act(on: line)
        case CURLINFO_SSL_DATA_IN:
            attempt.trace.note(tlsMessage: bytes)
        case CURLINFO_DATA_IN:
            return download.noteFraming(bytes)
        default:
            return
        }
        if let refusal = attempt.trace.refusal { history.record(.refused(refusal)) }
        if attempt.trace.asksForHTTP1 { HTTP1Origins.shared.insert(request.url.origin) }
    }

    private func act(on line: CurlTrace.Line) {
        guard case .running(let handle) = phase else { return }
        switch line {
        case .proxyFromEnvironment(let url):
            proxy = ProxyAddress(url)
        case .retrying where wasStreamRefused(on: handle):
            attempt.trace.note(.streamRefused)
        case .socketWriteFailed where !request.url.origin.isSecure:
            guard let socket else { return }
            readWhatIsLeft { recv(socket, $0.baseAddress, $0.count, Int32(MSG_DONTWAIT)) }
        case .tlsWriteFailed:
            // OpenSSL has returned by now, and libcurl has not yet left the connection.
            readWhatIsLeft { nq_read_tls(handle.pointer, $0.baseAddress, Int32($0.count)) }
        default:
            break
        }
    }

    /// On a reused connection, most versions of libcurl retry a refused stream without naming the cause. Their other
    /// causes for a retry each report an error, or come with the end of the connection.
    private func wasStreamRefused(on handle: EasyHandle) -> Bool {
        let trace = attempt.trace
        guard CurlLibrary.isSilentRetryARefusal, trace.stream != nil, trace.goAway == nil, trace.alert == nil,
            handle.errorDetail.isEmpty, let socket
        else { return false }
        return nq_is_connected(socket)
    }

    /// libcurl gives up at a failed write, without reading what the server said before it hung up. That may be an
    /// early answer, a GOAWAY, or a TLS alert, which comes back through the debug callback.
    private func readWhatIsLeft(_ read: (UnsafeMutableRawBufferPointer) -> Int) {
        guard attempt.sends > 0, !exchange(&attempt.hasWriteFailed, with: true) else { return }
        var unread: [UInt8] = []
        var piece = [UInt8](repeating: 0, count: 16 << 10)
        while unread.count < Self.mostUnread, case let count = piece.withUnsafeMutableBytes(read), count > 0 {
            unread += piece.prefix(count)
        }
        if attempt.trace.stream != nil {
            attempt.trace.note(unreadFrames: unread)
        } else if unread.count < Self.mostUnread {
            unread.withUnsafeBytes(receiveRestOfResponse)
        } else {
            download.hasGap = true
        }
    }

    private func receiveRestOfResponse(_ bytes: UnsafeRawBufferPointer) {
        guard head.status != 0 || bytes.starts(with: "HTTP/1.".utf8) else { return }
        var rest = bytes[...]
        while !head.isComplete, let end = rest.firstIndex(of: UInt8(ascii: "\n")) {
            guard receiveHeader(UnsafeRawBufferPointer(rebasing: rest[...end])) > 0 else { return }
            rest = rest[(end + 1)...]
        }
        guard head.isComplete, !rest.isEmpty else { return }
        // Only libcurl can take a chunked body apart, and bytes that it holds back would have to come first.
        if head.isChunked || isPaused {
            download.hasGap = true
        } else {
            download.append(UnsafeRawBufferPointer(rebasing: rest))
        }
    }
}
