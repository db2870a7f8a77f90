internal import CPostgres
import FoundationEssentials

/// The result of one statement, in binary format.
final class Rows: RandomAccessCollection {
    /// Columns count from 0.
    struct Row {
        fileprivate let rows: Rows
        fileprivate let index: Int32

        func isNull(_ column: Int32) -> Bool { PQgetisnull(rows.handle, index, column) != 0 }
        func bool(_ column: Int32) -> Bool { int(column) != 0 }
        /// Of a `bigint`, or of a narrower integer that is not negative.
        func int(_ column: Int32) -> Int { bytes(column).reduce(0) { $0 << 8 | Int($1) } }
        func optionalInt(_ column: Int32) -> Int? { isNull(column) ? nil : int(column) }
        func string(_ column: Int32) -> String { String(decoding: bytes(column), as: UTF8.self) }
        func data(_ column: Int32) -> Data { Data(bytes(column)) }

        private func bytes(_ column: Int32) -> UnsafeRawBufferPointer {
            UnsafeRawBufferPointer(
                start: PQgetvalue(rows.handle, index, column), count: Int(PQgetlength(rows.handle, index, column)))
        }
    }

    private let handle: OpaquePointer

    init(owning handle: OpaquePointer) { self.handle = handle }

    deinit { PQclear(handle) }

    var startIndex: Int { 0 }
    var endIndex: Int { Int(PQntuples(handle)) }
    subscript(index: Int) -> Row { Row(rows: self, index: Int32(index)) }

    var status: ExecStatusType { PQresultStatus(handle) }

    /// It leaves out the server's detail, which can quote a row.
    var error: PostgresError {
        func field(_ code: Unicode.Scalar) -> String? {
            PQresultErrorField(handle, Int32(code.value)).map { String(cString: $0) }
        }
        return PostgresError(code: field("C"), message: field("M") ?? String(cString: PQresultErrorMessage(handle)))
    }
}
