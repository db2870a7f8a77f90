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
        if head.isTooLarge {
            attempt.stop = error(.connectionLost, "the response's headers are over \(ResponseHead.largest.asByteSize)")
            return 0
        }
        if head.isComplete {
            download.length = request.method == .head ? 0 : head.bodyLength
        }
        announceNews()
        return line.count
    }

    func receiveBody(_ bytes: UnsafeRawBufferPointer) -> Int {
        if isBraked || download.isFull {
            isPaused = true
            return Int(CURL_WRITEFUNC_PAUSE)
        }
        download.unread.append(bytes.assumingMemoryBound(to: UInt8.self))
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

    private func announceNews() {
        guard !hasNews else { return }
        hasNews = true
        noteProgress()
        pool?.noteNews(for: self)
    }

    private func fetch(from reader: BodyReader) -> Task<Void, Never> {
        Task(executorPreference: loop) { [self] in
            var reader = reader
            do {
                let chunk = try await reader.next()
                loop.execute { [reader] in
                    self.upload?.refill(with: chunk, from: reader)
                    self.proceed()
                }
            } catch {
                loop.execute { self.abort(with: self.error(.local, "cannot read the request's body: \(error)")) }
            }
        }
    }
}
