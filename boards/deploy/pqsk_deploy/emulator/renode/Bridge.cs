// Lets Python model peripherals, in lockstep: the machine stands still from each message until
// Python resumes it. link.py is the other end.
using System;
using System.Collections.Generic;
using System.Diagnostics;
using System.IO;
using System.Linq;
using System.Net.Sockets;
using Antmicro.Renode.Core;
using Antmicro.Renode.Peripherals.Bus;
using Antmicro.Renode.Peripherals.CPU;
using Antmicro.Renode.Peripherals.GPIOPort;
using Antmicro.Renode.Peripherals.Timers;
using Antmicro.Renode.Time;

namespace Antmicro.Renode.Peripherals.Miscellaneous
{
    public class Bridge : IPeripheral
    {
        public enum Message { Reset, Frame, Read, Write, Price }
        private enum Command { Resume, Peek, Poke, Interrupt, Pin, Stall, PowerCycle, Cell, Profile }

        public Bridge(IMachine machine, CortexM cpu, NRF52840_GPIO port0, NRF52840_GPIO port1, CryptoCell cell)
        {
            (this.machine, this.cpu, this.cell) = (machine, cpu, cell);
            ports = new[] { port0, port1 };
            var frames = new LimitTimer(machine.ClockSource, 1000, this, "frames", 1, enabled: true, eventEnabled: true);
            frames.LimitReached += OnFrame;
            cell.Compressed += () => Charge(cellCycles, 0);
            machine.MachineReset += _ =>
            {
                isPowered = true;
                cpu.SetHookAtBlockBegin(counts ? OnBlock : null);
                Exchange(Message.Reset, 0, 0);
            };
        }

        // The USB controller's.
        public GPIO IRQ { get; } = new GPIO();

        public void Connect(string path)
        {
            var socket = new Socket(AddressFamily.Unix, SocketType.Stream, ProtocolType.Unspecified);
            socket.Connect(new UnixDomainSocketEndPoint(path));
            var stream = new NetworkStream(socket);
            input = new BinaryReader(new BufferedStream(stream));
            output = new BinaryWriter(new BufferedStream(stream));
        }

        public void Reset()
        {
            IRQ.Unset();
            blocks.Clear();
            frame = cycles = debt = 0;
        }

        public uint Exchange(Message message, ulong address, uint value)
        {
            lock(ports)
            {
                if(!isPowered) return 0;
                try
                {
                    Send((ulong)message, address, value, frame, cpu.ExecutedInstructions, cycles, cell.Blocks, lights);
                    return Obey();
                }
                catch(IOException)
                {
                    // Python has gone.
                    Process.GetCurrentProcess().Kill();
                    throw;
                }
            }
        }

        private uint Obey()
        {
            while(true)
            {
                var (command, a, b) = ((Command)input.ReadUInt32(), input.ReadUInt32(), input.ReadUInt32());
                switch(command)
                {
                case Command.Resume: due = b; return a;
                case Command.Peek: output.Write(machine.SystemBus.ReadBytes(a, (int)b)); output.Flush(); break;
                case Command.Poke: machine.SystemBus.WriteBytes(input.ReadBytes((int)b), a); break;
                case Command.Interrupt: IRQ.Set(a != 0); break;
                case Command.Pin: ports[a / 32].OnGPIO((int)a % 32, b != 0); break;
                case Command.Stall: Charge(a, 0); break;
                case Command.Cell: (cell.State, cellCycles) = ((CryptoCell.Health)a, b); break;
                case Command.PowerCycle:
                    (isPowered, counts) = (false, a != 0);
                    machine.RequestReset();
                    return 0;
                case Command.Profile:
                    Send((ulong)blocks.Count);
                    Send(blocks.SelectMany(block => new[] { block.Key >> 32, block.Value.Spent }).ToArray());
                    break;
                }
            }
        }

        private void Send(params ulong[] numbers)
        {
            foreach(var number in numbers) output.Write(number);
            output.Flush();
        }

        // Python hears of a millisecond only if it asked to, or if an output pin has changed.
        private void OnFrame()
        {
            var before = lights;
            lights = ports[0].ReadDoubleWord(Out) | (ulong)ports[1].ReadDoubleWord(Out) << 32;
            if(++frame >= due || lights != before) Exchange(Message.Frame, 0, 0);
        }

        // Renode lets one cycle pass for each instruction. The cycle model's others are added here.
        private void OnBlock(ulong address, uint instructions)
        {
            var key = address << 32 | instructions;
            if(!blocks.TryGetValue(key, out var block))
            {
                var price = Exchange(Message.Price, address, instructions);
                blocks[key] = block = new Block { Cycles = price & 0x3FFF, Refill = price >> 14 & 3, End = address + (price >> 16) };
            }
            var cost = Math.Max(instructions, block.Cycles + (address == next ? 0 : block.Refill));
            next = block.End;
            block.Spent += cost;
            Charge(cost, instructions);
            if(debt >= 50 * CyclesPerMicrosecond)
            {
                cpu.SkipTime(TimeInterval.FromMicroseconds(debt / CyclesPerMicrosecond));
                debt %= CyclesPerMicrosecond;
            }
        }

        private void Charge(uint cost, uint paid)
        {
            cycles += cost;
            debt += cost - paid;
        }

        private class Block { public uint Cycles, Refill; public ulong End, Spent; }

        private const long Out = 0x4;
        private const ulong CyclesPerMicrosecond = 64;

        private readonly IMachine machine;
        private readonly CortexM cpu;
        private readonly CryptoCell cell;
        private readonly NRF52840_GPIO[] ports;
        private readonly Dictionary<ulong, Block> blocks = new Dictionary<ulong, Block>();
        private BinaryReader input;
        private BinaryWriter output;
        private ulong frame, due, lights, cycles, debt, next;
        private uint cellCycles;
        private bool isPowered, counts;
    }

    // Registers that Python models.
    public class Window : IDoubleWordPeripheral, IKnownSize
    {
        public Window(Bridge bridge, ulong start, long size = 0x1000) { (this.bridge, this.start, Size) = (bridge, start, size); }

        public long Size { get; }
        public void Reset() { }
        public virtual uint ReadDoubleWord(long offset) => bridge.Exchange(Bridge.Message.Read, start + (ulong)offset, 0);
        public void WriteDoubleWord(long offset, uint value) => bridge.Exchange(Bridge.Message.Write, start + (ulong)offset, value);

        private readonly Bridge bridge;
        private readonly ulong start;
    }

    // Flash. Python decides what a write does, and keeps a copy here for the processor to read.
    public class StoreWindow : Window, IBytePeripheral, IWordPeripheral, IMultibyteWritePeripheral
    {
        public StoreWindow(Bridge bridge, ulong start, long size) : base(bridge, start, size) { content = new byte[size]; }

        public byte ReadByte(long offset) => content[offset];
        public ushort ReadWord(long offset) => BitConverter.ToUInt16(content, (int)offset);
        public override uint ReadDoubleWord(long offset) => BitConverter.ToUInt32(content, (int)offset);
        // An odd address makes Python refuse what is less than a word.
        public void WriteByte(long offset, byte value) => WriteDoubleWord(offset | 1, value);
        public void WriteWord(long offset, ushort value) => WriteDoubleWord(offset | 1, value);
        public byte[] ReadBytes(long offset, int count, IPeripheral context = null) => content.AsSpan((int)offset, count).ToArray();
        public void WriteBytes(long offset, byte[] array, int start, int count, IPeripheral context = null) => Array.Copy(array, start, content, offset, count);

        private readonly byte[] content;
    }
}
