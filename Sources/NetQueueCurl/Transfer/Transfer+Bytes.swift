internal import CCurl
import FoundationEssentials
import NetQueueCore
import NetQueueSystem

// libcurl's callbacks while bytes move. Each returns a count of bytes, or one of libcurl's special values.
extension Transfer {
    func supplyBody(into buffer: UnsafeMutableRawBufferPointer) -> Int {
        var upload = upload ?? Upload(request.body)
        defer { self.upload = upload }
        if upload.ready.isEmpty, upload.task == nil, let reader = upload.reader { upload.task = fetch(from: reader) }
        if isBraked || upload.task != nil {
            isPaused = true
            return Int(CURL_READFUNC_PAUSE)
        }
        noteProgress()
        return upload.move(into: buffer)
    }

    func receiveHeader(_ line: UnsafeRawBufferPointer) -> Int {
        guard !head.isComplete else { return line.count }
        head.add(line)
        if head.status == 407, isReadByProxy {
            history.record(.refused(.proxy))
            attempt.stop = error(refusedBy: .proxy)
            return 0
        }
        // A proxy may send a 100 of its own before its 407.
        if head.status >= 200 || !isReadByProxy { history.record(.responseBegan) }
        if head.isTooLarge {
            let limit = ResponseHead.largest.asByteSize
            attempt.stop =
                head.isMostlyInterim
                ? error(.timedOut, "the server sent \(limit) of 1xx responses, and no answer")
                : headTooLarge(limit: "the limit of \(limit)")
            return 0
        }
        // Only a whole head is progress, or a server could trickle one for ever.
        guard head.isComplete else { return line.count }
        download.length = request.method == .head ? 0 : head.bodyLength
        noteProgress()
        announceNews()
        return line.count
    }

    func receiveBody(_ bytes: UnsafeRawBufferPointer) -> Int {
        if isBraked || download.isFull {
            isPaused = true
            return Int(CURL_WRITEFUNC_PAUSE)
        }
        let before = download.received
        download.append(bytes)
        if download.received / progressStep > before / progressStep || download.received == download.length {
            noteProgress()
        }
        announceNews()
        return bytes.count
    }

    func report(sent: Int, received: Int) {
        var current = TransferProgress()
        current.totalToSend = request.body.length
        // libcurl counts the framing of a chunked body too.
        current.sent = min(sent, request.body.length ?? upload?.handedOver ?? 0)
        current.totalToReceive = download.length
        current.received = received
        guard current != progress, attempt.sends > 0 else { return }
        progress = current
        request.transfer.onProgress?(current)
    }

    /// How many bytes of the body must arrive within each `timeout`.
    private var progressStep: Int {
        request.transfer.cutsSlowResponse && request.transfer.isReadByCaller?() != true
            ? max(1, timeoutMilliseconds * Download.slowestRate / 1000) : 1
    }

    private func announceNews() {
        guard !hasNews else { return }
        hasNews = true
        pool?.noteNews(for: self)
    }

    private func fetch(from reader: BodyReader) -> Task<Void, Never> {
        Task(executorPreference: loop) { [self, resendsAtStart = resends] in
            var reader = reader
            do {
                let chunk = try await reader.next()
                loop.execute { [reader] in
                    // A request that was sent again reads its body afresh.
                    guard self.resends == resendsAtStart else { return }
                    self.upload?.refill(with: chunk, from: reader)
                    self.proceed()
                }
            } catch {
                loop.execute {
                    guard self.resends == resendsAtStart else { return }
                    self.abort(with: self.error(.local, "cannot read the request's body: \(error)"))
                }
            }
        }
    }
}
