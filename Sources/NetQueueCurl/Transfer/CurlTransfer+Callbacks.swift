internal import CCurl
import FoundationEssentials
import Glibc
import NetQueueCore
import NetQueueSystem

// libcurl's callbacks, in the order that a request meets them. ``EasyHandle`` installs them. They run inside a call
// into libcurl, so they never end the transfer themselves: they record what happened and return a value that aborts.
extension CurlTransfer {
    /// The most bytes that are read from a connection after a failed write.
    private static let maxDrainSize = 256 << 10

    // MARK: Connecting

    /// Whether a proxy reads the request itself. Otherwise there is none, or it only passes bytes through a tunnel.
    var isReadByProxy: Bool { proxy?.speaksHTTP == true && !request.url.origin.isSecure }

    /// The other end of the connection: the server, or a proxy that reads requests, whose connections serve any origin.
    var peer: Origin { (isReadByProxy ? proxy?.origin : nil) ?? request.url.origin }

    var socket: Int32? { pool?.sockets.descriptor(to: peer, localPort: attempt.localPort) }

    /// Whether libcurl may send. It silently resends when a reused connection closes, which only a safe method allows.
    private var mayStartSending: Bool {
        if attempt.sends == 0 { return true }
        // After a refusal the transfer sends again by itself, since libcurl cannot start a streamed body over.
        guard history.refusal == nil else { return false }
        return request.method.isSafe && !request.transfer.usesFreshConnection && !framing.isStreamed
    }

    /// Whether the reused connection is already closed. A send on it would count as possibly seen by the server.
    private var isConnectionStale: Bool {
        guard !CurlLibrary.checksEveryReusedConnection, attempt.sends == 0, !attempt.isConnectionNew else {
            return false
        }
        return socket.map(nq_is_connected) == false
    }

    /// Called when the DNS cache has no answer. Returning false sends the transfer to wait in ``HostLookups``.
    func mayLookUpHost() -> Bool {
        guard attempt.sends == 0, attempt.lookup == .notAsked else { return mayStartSending }
        let host = request.url.origin.host
        if settings.isDirect, host.hasPrefix("[") || IPAddress(host) != nil { return true }
        attempt.lookup = .wanted
        return false
    }

    /// Called for each address that libcurl tries. Returning nil skips the address.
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
            attempt.abortError = error(.local, SystemError("open a socket").description)
        }
        return descriptor
    }

    /// Called on a ready connection, new or reused, just before the request's first byte. Returning false aborts.
    func maySend(to address: UnsafePointer<CChar>?, from localPort: Int32) -> Bool {
        attempt.abortError = nil
        if request.transfer.publicOnly, address.flatMap({ IPAddress(String(cString: $0)) })?.isPublic != true {
            attempt.abortError = forbiddenAddress
            return false
        }
        attempt.hasConnected = true
        attempt.abortError = attempt.sends == 0 ? linkRefusal() : nil
        if attempt.isConnectionNew { countHandshake() }
        guard attempt.abortError == nil, mayStartSending, !request.transfer.connectsOnly else { return false }
        attempt.localPort = localPort
        if isConnectionStale, case .running(let handle) = phase {
            attempt.wasConnectionStale = true
            // Otherwise libcurl would keep an HTTP/2 connection, and choose it again.
            nq_set_long(handle.pointer, CURLOPT_FORBID_REUSE, 1)
            return false
        }
        // The trace so far describes the idle connections that libcurl looked through, not this one.
        if !exchange(&attempt.isConnectionNew, with: false) { attempt.trace = CurlTrace() }
        attempt.sends += 1
        attempt.sendStart = .now
        history.record(.sendStarted)
        countStartOfRequest()
        recordProgress()
        return true
    }

    // MARK: Sending

    /// The read callback: fills libcurl's buffer and returns the count, or pauses until the next chunk has been read.
    func supplyBody(into buffer: UnsafeMutableRawBufferPointer) -> Int {
        if let stop = uploadStop() {
            attempt.abortError = stop
            return Int(CURL_READFUNC_ABORT)
        }
        var upload = upload ?? RequestBodyBuffer(request.body)
        defer { self.upload = upload }
        if upload.ready.isEmpty, upload.task == nil, let reader = upload.reader {
            upload.task = readNextChunk(from: reader)
        }
        if isPausedByCaller || upload.task != nil || (!upload.isAtEnd && waitsForBandwidth()) {
            isPaused = true
            return Int(CURL_READFUNC_PAUSE)
        }
        recordProgress()
        let size = upload.move(into: UnsafeMutableRawBufferPointer(rebasing: buffer.prefix(uploadStep)))
        count(sent: size)
        return size
    }

    /// Reads the next chunk of the request body in a task, and then resumes the transfer.
    private func readNextChunk(from reader: RequestBodyReader) -> Task<Void, Never> {
        Task(executorPreference: loop) { [self, resendsAtStart = resends] in
            var reader = reader
            do {
                let chunk = try await reader.next()
                loop.execute { [reader] in
                    // After a resend the body is read from its start, so this chunk is stale.
                    guard self.resends == resendsAtStart else { return }
                    self.upload?.refill(with: chunk, from: reader)
                    self.resume()
                }
            } catch {
                loop.execute {
                    guard self.resends == resendsAtStart else { return }
                    self.abort(with: self.error(.local, "cannot read the request's body: \(error)"))
                }
            }
        }
    }

    // MARK: Receiving

    /// The header callback, called for each line. Returning 0 aborts the transfer.
    func receiveHeader(_ line: UnsafeRawBufferPointer) -> Int {
        guard !head.isComplete else { return line.count }
        head.add(line)
        countHead(adding: line.count)
        if head.status == 407, isReadByProxy {
            history.record(.refused(.proxy))
            attempt.abortError = error(refusedBy: .proxy)
            return 0
        }
        // A proxy may send a 100 of its own before its 407.
        if head.status >= 200 || !isReadByProxy { history.record(.responseBegan) }
        if head.isTooLarge {
            let limit = ResponseHead.maxSize.asByteSize
            attempt.abortError =
                head.isMostlyInterim
                ? error(.timedOut, "the server sent \(limit) of 1xx responses, and no answer")
                : headTooLarge(limit: "the limit of \(limit)")
            return 0
        }
        // Only a complete head counts as progress, or a server could dodge the timeout with a line now and then.
        guard head.isComplete else { return line.count }
        download.length = request.method == .head ? 0 : head.bodyLength
        recordProgress()
        scheduleDelivery()
        return line.count
    }

    /// The write callback. It pauses libcurl while the buffer is full, which bounds memory for a slow reader.
    func receiveBody(_ bytes: UnsafeRawBufferPointer) -> Int {
        if isPausedByCaller || download.isFull || waitsForBandwidth() {
            isPaused = true
            return Int(CURL_WRITEFUNC_PAUSE)
        }
        count(received: bytes.count)
        if let stop = downloadStop(at: bytes.count) {
            attempt.abortError = stop
            return 0
        }
        let before = download.received
        download.append(bytes)
        if download.received / minimumProgress > before / minimumProgress || download.received == download.length {
            recordProgress()
        }
        scheduleDelivery()
        return bytes.count
    }

    /// How many bytes of the body must arrive within each `timeout`.
    private var minimumProgress: Int {
        request.transfer.cutsSlowResponse && request.transfer.isReadByCaller?() != true
            ? max(1, timeoutMilliseconds * ResponseBodyBuffer.minimumRate / 1000) : 1
    }

    /// Has the pool call ``deliver()`` after libcurl returns, so that the caller is woken once for all that arrived.
    private func scheduleDelivery() {
        guard !exchange(&isDeliveryScheduled, with: true) else { return }
        pool?.scheduleDelivery(for: self)
    }

    /// The progress callback, which passes changes on to `onProgress`.
    func report(sent: Int, received: Int) {
        var current = TransferProgress()
        current.totalToSend = request.body.length
        // libcurl counts the framing of a chunked body too.
        current.sent = min(sent, request.body.length ?? upload?.bytesGivenToCurl ?? 0)
        current.totalToReceive = download.length
        current.received = received
        guard current != progress, attempt.sends > 0 else { return }
        progress = current
        request.transfer.onProgress?(current)
    }

    // MARK: The debug trace

    /// Whether to turn the debug callback on. Plain HTTP with a small body and a known proxy setting can skip its cost.
    var needsTrace: Bool { request.url.origin.isSecure || settings.proxy == nil || framing.isStreamed }

    /// The debug callback. It records in `history` any proof that the server did not act; see ``CurlTrace``.
    func receiveTrace(_ bytes: UnsafeRawBufferPointer, of type: curl_infotype) {
        switch type {
        case CURLINFO_TEXT:
            guard let line = CurlTrace.Line(bytes) else { return }
            attempt.trace.record(line)
            act(on: line)
        case CURLINFO_SSL_DATA_IN:
            attempt.trace.record(tlsMessage: bytes)
        case CURLINFO_DATA_IN:
            return download.recordWireBytes(bytes)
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
            attempt.trace.record(.streamRefused)
        case .socketWriteFailed where !request.url.origin.isSecure:
            guard let socket else { return }
            drainAfterFailedWrite { recv(socket, $0.baseAddress, $0.count, Int32(MSG_DONTWAIT)) }
        case .tlsWriteFailed where attempt.isConnectionNew:
            // Under TLS 1.3 a server refuses the client's certificate after the client's handshake is over, so the
            // write that fails can be HTTP/2's preface. No request is on this connection, and only an alert matters.
            _ = Self.drain { nq_read_tls(handle.pointer, $0.baseAddress, Int32($0.count)) }
        case .tlsWriteFailed:
            // OpenSSL has returned by now, and libcurl has not yet left the connection.
            drainAfterFailedWrite { nq_read_tls(handle.pointer, $0.baseAddress, Int32($0.count)) }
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

    /// libcurl gives up after a failed write, without reading what the server sent before it closed. This reads it: an
    /// early response, a GOAWAY, or a TLS alert, which arrives through the debug callback.
    private func drainAfterFailedWrite(_ read: (UnsafeMutableRawBufferPointer) -> Int) {
        guard attempt.sends > 0, !exchange(&attempt.hasWriteFailed, with: true) else { return }
        let unread = Self.drain(read)
        if attempt.trace.stream != nil {
            attempt.trace.record(unreadFrames: unread)
        } else if unread.count < Self.maxDrainSize {
            unread.withUnsafeBytes(receiveRestOfResponse)
        } else {
            download.hasGap = true
        }
    }

    /// Reads until nothing is left, or up to ``maxDrainSize``.
    private static func drain(_ read: (UnsafeMutableRawBufferPointer) -> Int) -> [UInt8] {
        var unread: [UInt8] = []
        var piece = [UInt8](repeating: 0, count: 16 << 10)
        while unread.count < maxDrainSize, case let count = piece.withUnsafeMutableBytes(read), count > 0 {
            unread += piece.prefix(count)
        }
        return unread
    }

    /// Parses the HTTP/1 bytes that libcurl left unread.
    private func receiveRestOfResponse(_ bytes: UnsafeRawBufferPointer) {
        guard head.status != 0 || bytes.starts(with: "HTTP/1.".utf8) else { return }
        var rest = bytes[...]
        while !head.isComplete, let end = rest.firstIndex(of: UInt8(ascii: "\n")) {
            guard receiveHeader(UnsafeRawBufferPointer(rebasing: rest[...end])) > 0 else { return }
            rest = rest[(end + 1)...]
        }
        guard head.isComplete, !rest.isEmpty else { return }
        // Bytes that libcurl buffered while paused would have to come first.
        guard !isPaused else { return download.hasGap = true }
        let body = UnsafeRawBufferPointer(rebasing: rest)
        if head.isChunked { download.append(chunked: body) } else { download.append(body) }
    }
}
