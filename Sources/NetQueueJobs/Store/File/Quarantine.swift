import FoundationEssentials
import Glibc
import NetQueueSystem

/// Copies of damaged files. Those that mean jobs may be lost are reported for as long as an operator keeps them.
struct Quarantine {
    enum Kind: String {
        /// Its job is in the queue, as `damaged`.
        case job
        case log
        /// It has the sequence number of another job, so it was left out.
        case stray
    }

    private let folder: String

    init(in storeFolder: String) { folder = storeFolder + "/damaged" }

    func keep(_ path: String, as kind: Kind) throws {
        do {
            let contents = try Files.read(path) ?? Data()
            try Files.createFolder(folder)
            try Files.replace("\(folder)/\(kind)-\(Digest(of: contents))", with: contents)
        } catch let error as SystemError where error.isDiskFull || error.isUnreadableSpot {
            // Neither is a reason to hold back the jobs that are intact.
        }
    }

    func loss() throws -> StoreLoss? {
        let names = Files.exists(folder) ? try Files.names(in: folder) : []
        let causes = [
            (Kind.log, "part of the queue's log was damaged, so if the power failed too, recent changes may be lost"),
            (.stray, "a job's file was not from this queue, and was left out"),
        ].filter { kind, _ in names.contains { $0.hasPrefix(kind.rawValue) } }.map(\.1)
        return causes.isEmpty ? nil : StoreLoss(cause: causes.joined(separator: "; "), keptAt: folder)
    }
}

extension SystemError {
    /// Whether the disk or the file system's own checksum failed for this one file.
    var isUnreadableSpot: Bool { [EIO, EBADMSG, EUCLEAN].contains(code) }
}
