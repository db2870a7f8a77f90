import NetQueueCore
import NetQueueJobs

/// The id that a record has until the server gives it one. It is derived from the id of the job that creates the
/// record, so that job is found without an index, by any daemon, and after any restart.
///
/// As a string it is `tmp-` and the job's id. As an integer it has 16 digits and starts with 8: above any counter or
/// timestamp, and below 2^53, up to which JavaScript's numbers are exact. It then holds the job's sequence number and
/// 16 of its random bits, so a number that merely falls in that range matches no job.
package enum TemporaryID {
    private static let prefix = "tmp-"
    private static let integers = 8_000_000_000_000_000..<9_000_000_000_000_000
    private static let checkBits = 16

    package static func text(for job: JobID, as type: CollectionSettings.IDType) -> String {
        // No queue reaches 15 billion jobs, but a string is still a sound id if one does.
        guard type == .integer, job.sequence < integers.count >> checkBits else { return prefix + job.description }
        return String(integers.lowerBound + (job.sequence << checkBits | job.nonce & (1 << checkBits - 1)))
    }

    /// The sequence number of the job that would have this temporary id, or nil if the text cannot be one.
    package static func sequence(in text: some Collection<UInt8>) -> Int? {
        if text.count == 16, let number = Int(digits: text), integers.contains(number) {
            return (number - integers.lowerBound) >> checkBits
        }
        guard text.count < 32, text.starts(with: prefix.utf8) else { return nil }
        return JobID(String(decoding: text.dropFirst(prefix.utf8.count), as: UTF8.self))?.sequence
    }

    static func type(of text: String) -> CollectionSettings.IDType { text.hasBytePrefix(prefix) ? .string : .integer }

    static func value(for job: JobID, as type: CollectionSettings.IDType) -> JSON {
        let text = text(for: job, as: type)
        return Int(text).map { JSON($0) } ?? .string(text)
    }

    /// A quick test that rules out most text.
    static func mayOccur(in bytes: some Sequence<UInt8>) -> Bool {
        var digits = 0
        var lastFour: UInt32 = 0
        let wanted = prefix.utf8.reduce(0) { $0 << 8 | UInt32($1) }
        return bytes.contains { byte in
            digits = byte.isDigit ? digits + 1 : 0
            lastFour = lastFour << 8 | UInt32(byte)
            return digits == 16 || lastFour == wanted
        }
    }

    /// The `ETag` of a record whose latest write is this job.
    static func entityTag(for job: JobID) -> String { "\"\(prefix)\(job)\"" }

    /// The job that such a tag names, also if a client has dropped the quotes.
    static func job(inEntityTag tag: String) -> JobID? {
        let bare = tag.utf8.filter { $0 != UInt8(ascii: "\"") }
        guard bare.starts(with: prefix.utf8) else { return nil }
        return JobID(String(decoding: bare.dropFirst(prefix.utf8.count), as: UTF8.self))
    }
}
