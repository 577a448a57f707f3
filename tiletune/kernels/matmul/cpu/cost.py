"""A cache-level model of the CPU matmul. It is for ranking configs; its times are rough."""

from typing import Any, NamedTuple

import numpy as np

from tiletune.devices.cpu import CpuDevice
from tiletune.kernels.limits import Columns, Times, ceil_div
from tiletune.kernels.matmul.cpu.problem import FLOAT_BYTES, Problem

P = dict(load=0.05, l2step=0.04, tile=30., acc=1.0, reduce=4., l2=32., l3=20., mem=6., nofetch=1.2,
  fetchop=0.6, overlap=0.25, run=300., runfetch=100., packrow=1.5, packcol=4., packa=3., ahide=0.3, chide=0.3, cl2=0.3,
  room=0.6, spill=0.15, conflict=0.3, rows=0.3, streams=0.4, task=300., sync=4000., straggle=0.15, shared=0.3, inplace=0.02, dotl2=0.5, packrun=5., ta=0.1, dotunal=0.3, amiss=30.)
CLOCK_MHZ = 3200


def cost_us(p: Problem, device: CpuDevice, c: Columns) -> Times:
    lanes = device.lanes
    vb = lanes * 4
    m0, k0, n0 = (np.minimum(c[f"{x}0"], getattr(p, x)).astype(float) for x in "mkn")
    mr, nr, pa, pb, pf = c["mr"], c["nr"], c["packA"], c["packB"], c["prefetch"]
    m, k, n = float(p.m), float(p.k), float(p.n)
    dot = p.trans_b & (pb == 0)
    mt, kt, nt = np.ceil(m / m0), np.ceil(k / k0), np.ceil(n / n0)
    tasks = p.batch * mt * nt
    threads = np.minimum(tasks, device.threads)
    fma = max(0.5, lanes / 16)
    # arithmetic
    cols = np.where(dot, n, np.ceil(n / lanes))
    nv = np.minimum(np.where(dot, nr, nr / lanes), cols)
    steps = np.where(dot, np.ceil(k / lanes), k)
    rp, cp = np.ceil(m / mr), np.ceil(cols / nv)
    loads = m * cp + cols * rp
    arith = steps * (np.maximum(m * cols * fma, 2 * rp * cp) + fma * P["load"] * loads)
    arith += kt * (P["tile"] * rp * cp + m * cols * np.where(dot, P["reduce"], P["acc"]))
    def over(used, cap): return np.clip(used / cap - 1, 0, 1)
    def cap(size, run, stride):
        way = size // 8
        g = np.gcd(4 * stride, way)
        return size * np.minimum(1, (4 * run + 64) / g)
    def level(size):
        return np.where(size <= device.l2_bytes * .7, 0, 1 / P["l3"] + over(size, max(device.l3_bytes, device.l2_bytes) / 2) * (1 / P["mem"] - 1 / P["l3"]) * threads ** P["shared"])
    block = 4 * k0 * n0
    bvec = steps * cols * rp * vb
    arith += ~dot * bvec * P["l2step"] / 32 * over(block, device.l1_bytes * .5)
    arith += dot * steps * m * cp * vb / 32 * P["dotl2"] * over(4 * k0 * (m0 + nr), device.l1_bytes) * (1 + P["dotunal"] * (1 - pa))
    inplace = ~dot & (pb == 0)
    arith += inplace * bvec / 32 * P["inplace"]
    room = np.where(inplace, cap(device.l2_bytes, n0, p.n), device.l2_bytes * P["room"])
    arith += ~dot * (bvec - steps * cols * mt * vb) / P["l3"] * over(block * (1 + pf * .5), room) * np.where(inplace, P["conflict"], P["spill"])
    arith += ~dot * (mr > 8) * (1 - pa) * (p.k % 512 == 0) * P["rows"] * k * m * cols * fma * (not p.trans_a)
    arith += ~dot * (1 - pa) * p.trans_a * P["ta"] * k * rp * cp * 10 * over(64 * k0, cap(device.l1_bytes, 0, p.m) / 2)
    bsize = 4 * k * n
    arith += pf * mt * bsize / 64 * P["fetchop"]
    # packing
    brun = 4 * np.where(p.trans_b, k0, n0)
    pack = pb * mt * k * np.ceil(n / lanes) * (P["packcol"] if p.trans_b else P["packrow"]) + pb * mt * bsize / brun * P["packrun"]
    pack += pa * nt * m * k / np.where(p.trans_a, np.where(dot, 1, mr), lanes) * P["packa"]
    # traffic
    total = 4 * p.batch * (m * k + k * n + m * n) / np.where(mt > 1, 1, threads)
    whole = 4 * p.batch * (m * k + k * n + m * n)
    lv = level(np.where(total <= device.l2_bytes * .7, total, whole))
    contiguous = pb * np.where(p.trans_b, kt == 1, nt == 1) | (dot & (kt == 1) & (pf == 1))
    brun = np.where(contiguous, 1e9, brun)
    btime = mt * bsize * lv * (1 + np.where(pf, P["runfetch"], P["run"]) / brun)
    streams = np.where(dot, nr, np.where(inplace, k0, 8))
    btime *= 1 + (1 - pf) * P["streams"] * over(streams, 8) + (1 - pf) * (P["nofetch"] - 1) * (lv > 1 / P["l3"])
    hidden = pf | ((pb == 0) & (rp == 1))
    core = np.where(hidden, np.maximum(arith, btime) + P["overlap"] * np.minimum(arith, btime), arith + btime)
    alv = level(4 * m0 * k + block)
    atime = nt * 4 * m * k * np.maximum(alv, lv / nt) * P["ahide"] + nt * kt * rp * P["amiss"] * (alv > 0)
    csize = 4 * m0 * n0
    ctime = kt * 4 * m * n * (level(csize * device.l2_bytes / cap(device.l2_bytes, n0, p.n) + block) * P["chide"] + P["cl2"] / 32 * over(csize, device.l1_bytes / 2))
    serial = p.batch * (core + pack + atime + ctime) + tasks * P["task"]
    share = m0 * n0 / (m * n * p.batch)
    even = np.minimum(np.ceil(tasks / threads) * share, 1 / threads + share * (1 - 1 / threads))
    busiest = even + (threads > 1) * P["straggle"] * share
    return (serial * busiest + (threads > 1) * P["sync"] + 1500) / CLOCK_MHZ
