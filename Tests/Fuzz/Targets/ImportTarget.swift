import FoundationEssentials
import NetQueueCore

@testable import NetQueueDaemon

extension FuzzTarget {
    static let importLines = FuzzTarget(name: "import") {
        [
            #"{"url": "https://shop.example/a", "body": "one \"two\" \u00e9\ud83d\ude00 é three", "lane": "till"}"#,
            #"[{"url": "shop:/b", "json": {"a": [1]}, "headers": [["A", "b"]], "retry_on": [404], "priority": 2.0}]"#,
            #"{"format": 1, "url": "http://a.example", "body_base64": "AAECAwQFBgcICQoLDA0ODw==", "state": "failed"}"#,
            #"{"url": "a:/", "expire": "1h", "attempts": 3, "exported_at": "2026-01-01T00:00:00Z"}"# + "\r\n"
                + #"{"url": "a:/", "headers": {"A": ["1", {"base64": "/w=="}]}, "at": "2030-01-01T00:00Z"}"#,
        ].map { Data($0.utf8) }
    } check: { data in
        // A file is decoded to UTF-8 before it is split.
        let file = Data(String(decoding: data, as: UTF8.self).utf8)
        guard let whole = try? jobs(in: [file], bodyPieceSize: .max) else { return false }
        let pieces = stride(from: 0, to: file.count, by: 3).map { Data(file[$0...].prefix(3)) }
        try require(try jobs(in: pieces, bodyPieceSize: 4) == whole, "it does not matter where a file is cut")
        return !whole.isEmpty
    }

    private struct ImportedJob: Equatable {
        let line: Int
        let target: String
        let body: Data
    }

    private static func jobs(in pieces: [Data], bodyPieceSize: Int) throws -> [ImportedJob] {
        var splitter = JSONObjectSplitter(bodyPieceSize: bodyPieceSize)
        var jobs = [ImportedJob]()
        var bodyStart = Data()
        for piece in pieces {
            try splitter.feed(piece) { piece, line in
                switch piece {
                case .body(let part, _): bodyStart += part
                case .object(let object):
                    var fields = try ImportLine.fields(in: object)
                    for name in ["body", "body_base64"] {
                        guard let tail = fields[name]?.string else { continue }
                        fields[name] = .string(String(decoding: bodyStart, as: UTF8.self) + tail)
                    }
                    let job = try ImportLine(fields, at: Date(timeIntervalSince1970: 1_800_000_000)).job
                    jobs.append(ImportedJob(line: line, target: "\(job.target)", body: job.body.data ?? Data()))
                    bodyStart = Data()
                }
            }
        }
        try splitter.finish()
        return jobs
    }
}
